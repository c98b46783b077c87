import os

# Otherwise a stray call such as `ray.get_runtime_context()` starts Ray with its defaults, which contact outside hosts.
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
