import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from biols.errors import InputError

DEEP = np.random.default_rng(0).integers(0, 2**16, (6, 7, 3), dtype=np.uint16)
COLOUR = (DEEP >> 8).astype(np.uint8)
PALETTED = Image.fromarray(COLOUR).quantize(8)
BITS = COLOUR[..., :1] > 127


def pillow(pixels, mode=None):
    return lambda path: Image.fromarray(pixels).convert(mode).save(path)


@pytest.mark.parametrize(
    ("name", "save", "expected"),
    [
        ("a.png", pillow(COLOUR), COLOUR),
        ("a.png", pillow(COLOUR, "RGBA"), COLOUR),
        ("a.png", pillow(COLOUR[..., 0], "LA"), COLOUR[..., :1]),
        ("a.png", pillow(DEEP[..., 0]), DEEP[..., :1]),
        ("a.png", pillow(BITS[..., 0]), BITS * np.uint8(255)),
        ("a.png", PALETTED.save, np.asarray(PALETTED.convert("RGB"))),
        ("a.png", lambda path: path.write_bytes(imagecodecs.png_encode(DEEP)), DEEP),
        ("a.tif", pillow(COLOUR, "RGBA"), COLOUR),
        ("a.tif", pillow(DEEP[..., 0]), DEEP[..., :1]),
        ("a.tif", PALETTED.save, np.asarray(PALETTED.convert("RGB"))),
        ("a.TIFF", lambda path: tifffile.imwrite(path, DEEP, compression="lzw", byteorder=">"), DEEP),
        ("a.tif", lambda path: tifffile.imwrite(path, DEEP.transpose(2, 0, 1), imagej=True), DEEP),
        ("a.tif", lambda path: tifffile.imwrite(path, np.float32(DEEP[..., 0])), np.float32(DEEP[..., :1])),
    ],
)
def test_lossless_pictures_keep_every_bit(name, save, expected, tmp_path, read_text):
    (tmp_path / "day 1").mkdir()
    save(tmp_path / "day 1" / name)
    data = read_text(f"do(a),Image\n1,day 1/{name}\n2,day 1\\{name}\n")
    assert data.x.dtype == expected.dtype and data.columns is None
    np.testing.assert_array_equal(data.x, [expected, expected])


def test_transparency_that_varies_in_any_picture_is_a_channel_of_all(tmp_path, read_text):
    four = np.dstack([COLOUR, COLOUR[::-1, :, 0]])
    for name, save in {"a": pillow(COLOUR), "b": pillow(COLOUR, "RGBA"), "c": pillow(four)}.items():
        save(tmp_path / f"{name}.png")
    opaque = np.dstack([COLOUR, np.full((6, 7), 255)])
    np.testing.assert_array_equal(read_text("do(a),image\n1,a.png\n2,b.png\n3,c.png\n").x, [opaque, opaque, four])


def test_a_photograph_is_turned_upright(tmp_path, read_text):
    ramp = np.tile(np.arange(0, 240, 10, dtype=np.uint8), (16, 1))
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(ramp).save(tmp_path / "a.jpg", exif=turned, quality=100)
    np.testing.assert_allclose(read_text("do(a),image\n1,a.jpg\n").x[0, ..., 0], np.rot90(ramp, -1).astype(int), atol=2)


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("b.png", lambda path: None, "No such file"),
        ("b.png", lambda path: path.write_text("not a picture"), "cannot read the picture 'b.png'"),
        ("b.tif", lambda path: path.write_text("not a picture"), "cannot read the picture 'b.tif'"),
        ("b.png", lambda path: path.write_bytes(imagecodecs.png_encode(COLOUR)[:90]), "cannot read"),
        ("b.png", pillow(COLOUR[:5]), "is 7 x 5, colour, uint8, but 'a.png' is 7 x 6"),
        ("b.png", pillow(DEEP[..., 0]), "grey, uint16"),
        ("b.png", lambda path: Image.new("1", (5000, 5000)).save(path), "past the limit"),
        ("b.png", lambda path: PALETTED.save(path, save_all=True, append_images=[PALETTED.rotate(180)]), "animation"),
    ],
)
def test_refusals_name_the_row(name, save, message, tmp_path, read_text):
    pillow(COLOUR)(tmp_path / "a.png")
    save(tmp_path / name)
    with pytest.raises(InputError, match=f"row 3, column 'image': .*{message}"):
        read_text(f"do(a),image\n1,a.png\n2,{name}\n")
