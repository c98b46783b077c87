import numpy as np
import pytest
import tifffile
from PIL import Image

from biols.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*stored as RGB:DeprecationWarning")

PLANES = np.random.default_rng(0).integers(0, 2**16, (5, 16, 20), dtype=np.uint16)
FOUR = PLANES[:4]
BYTES = (PLANES >> 8).astype(np.uint8)
OPAQUE = np.full((1, 16, 20), 2**16 - 1, dtype=np.uint16)
PALETTED = [Image.fromarray(np.dstack(BYTES[start : start + 3])).quantize(8) for start in (0, 2)]
GREY = {"photometric": "minisblack"}


def green(entries):
    return np.outer([0, 1, 0], np.linspace(0, 2**16 - 1, entries)).astype(np.uint16)


def written(*pictures, **file_options):
    def save(path):
        with tifffile.TiffWriter(path, **file_options) as file:
            for pixels, options in pictures:
                file.write(pixels, **options)

    return save


def pages(first, *others):
    return lambda path: first.save(path, save_all=True, append_images=others)


@pytest.fixture
def read_planes(tmp_path, read_text):
    def read(save):
        save(tmp_path / "a.tif")
        return np.moveaxis(read_text("do(a),image\n1,a.tif\n").x[0], 2, 0)

    return read


READ = {
    "four channels first": (written((FOUR, {})), FOUR),
    "four channels last": (written((np.dstack(FOUR), {})), FOUR),
    "four float channels": (written((np.float32(FOUR), {"photometric": "rgb"})), np.float32(FOUR)),
    "a dark fourth channel": (written((FOUR * (np.arange(4) < 3)[:, None, None], {})), [*FOUR[:3], 0 * FOUR[3]]),
    "two channels last": (written((np.dstack(PLANES[:2]), {})), PLANES[:2]),
    "five channels last": (written((np.dstack(PLANES), {})), PLANES),
    "grey and a second channel": (pages(Image.fromarray(np.dstack(BYTES[:2]))), BYTES[:2]),
    "opaque alpha": (written((np.vstack([FOUR[:3], OPAQUE]), {})), FOUR[:3]),
    "opaque alpha in every page": (
        pages(*[Image.fromarray(np.dstack(BYTES[:3])).convert("RGBA")] * 2),
        [*BYTES[:3], *BYTES[:3]],
    ),
    "plane by plane": (written(*[(plane, {}) for plane in FOUR]), FOUR),
    "plane by plane, bare": (written(*[(plane, {"metadata": None}) for plane in FOUR]), FOUR),
    "plane by plane, Pillow": (pages(*map(Image.fromarray, FOUR)), FOUR),
    "planes of two depths": (written((BYTES[0], {}), (PLANES[1], {})), [BYTES[0], PLANES[1]]),
    "ImageJ hyperstack": (written((FOUR.reshape(2, 2, 16, 20), {}), imagej=True), FOUR),
    "OME channels": (written((FOUR, GREY), ome=True), FOUR),
    "OME pyramid and thumbnail": (
        written(
            (FOUR, GREY | {"subifds": 1}),
            (FOUR[:, ::2, ::2], GREY | {"subfiletype": 1}),
            (BYTES[0, :5, :5], {"metadata": {"Name": "thumbnail"}}),
            ome=True,
        ),
        FOUR,
    ),
    "a thumbnail first": (written((BYTES[0, :5, :5], {"subfiletype": 1}), (FOUR, GREY)), FOUR),
    "16 bits with a colour table": (written((PLANES[0], {"colormap": green(2**16)})), PLANES[:1]),
    "an ImageJ lookup table": (written((BYTES[0], {"colormap": green(256)}), imagej=True), BYTES[:1]),
    "an OME lookup table": (written((BYTES[0], {"colormap": green(256)}), ome=True), BYTES[:1]),
    "an 8-bit colour table": (
        written((BYTES[0], {"colormap": green(256) >> 8})),
        [0 * BYTES[0], BYTES[0], 0 * BYTES[0]],
    ),
    "a palette for each page": (
        pages(*PALETTED),
        np.dstack([page.convert("RGB") for page in PALETTED]).transpose(2, 0, 1),
    ),
    "one bit": (pages(Image.fromarray(BYTES[0] > 127)), (BYTES[:1] > 127) * np.uint8(255)),
}


@pytest.mark.parametrize("form", READ)
def test_every_plane_is_a_channel(form, read_planes, caplog):
    save, expected = READ[form]
    np.testing.assert_array_equal(read_planes(save), np.array(expected), strict=True)
    assert not caplog.text


@pytest.mark.parametrize("metadata", [{}, None])
def test_a_smaller_copy_that_is_not_marked_is_left_out_aloud(metadata, read_planes, caplog):
    save = written(*[(pixels, {"metadata": metadata}) for pixels in (PLANES[0], PLANES[0, ::2, ::2])])
    np.testing.assert_array_equal(read_planes(save), PLANES[:1])
    assert "taken for previews and left out of: a.tif" in caplog.text


def ome(*images, axis="C"):
    """OME-XML in which each image is a list of the files that hold its planes, one each."""
    described = ""
    for number, files in enumerate(images):
        sizes = " ".join(f'Size{name}="{len(files) if name == axis else 1}"' for name in "CZT")
        planes = "".join(
            f'<TiffData First{axis}="{plane}" IFD="0" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{name}</UUID>'
            "</TiffData>"
            for plane, name in enumerate(files)
        )
        described += (
            f'<Image ID="Image:{number}"><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="20" SizeY="16" {sizes}>'
            f"{planes}</Pixels></Image>"
        )
    return lambda name: {
        "description": '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
        f'UUID="urn:uuid:{name}">{described}</OME>',
        "metadata": None,
    }


def ome_set(options, names=("a.tif", "b.tif")):
    def save(path):
        for name, plane in zip(names, PLANES, strict=False):
            tifffile.imwrite(path.with_name(name), plane, **options(name))

    return save


def test_each_file_of_an_ome_set_gives_its_own_position(tmp_path, read_text):
    ome_set(ome(["a.tif"], ["b.tif"]))(tmp_path / "a.tif")
    np.testing.assert_array_equal(read_text("do(a),image\n1,a.tif\n2,b.tif\n").x[..., 0], PLANES[:2])


def test_ome_channels_in_several_files_are_one_picture(read_planes):
    np.testing.assert_array_equal(read_planes(ome_set(ome(["a.tif", "b.tif"]))), PLANES[:2])


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (written((PLANES[:2], {}), (PLANES[2:4], {}), ome=True), "2 separate OME images, such as stage positions"),
        (written((PLANES[0], {}), (PLANES[1, :5], {})), "different sizes, 20 x 16 and 20 x 5"),
        (ome_set(ome(["a.tif", "b.tif"]), names=["a.tif"]), "1 of its 2 planes are missing"),
        (ome_set(ome(["a.tif", "b.tif"], axis="T")), "time series in several files"),
        (written((PLANES[0], ome(["a.tif"])("a.tif")), (PLANES[1], {"metadata": None})), "only some of its 2 pages"),
    ],
)
def test_what_is_not_one_whole_picture_is_refused(save, message, read_planes):
    with pytest.raises(InputError, match=f"row 2, column 'image': .*{message}"):
        read_planes(save)
