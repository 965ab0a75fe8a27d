"""The limit on what a compressed file may unpack to, which keeps a tiny one from filling a host."""

from edgewake.schemas.errors import EdgewakeError

FREE_BYTES = 16 << 20
MAX_RATIO = 500


class UnpacksTooFar(EdgewakeError):
    def __init__(self) -> None:
        super().__init__(
            f"it unpacks to over {FREE_BYTES >> 20} MiB and over {MAX_RATIO} times its size, "
            "which is the limit"
        )


class Allowance:
    """What a file of `size` bytes may still unpack to."""

    def __init__(self, size: int) -> None:
        self.left = max(FREE_BYTES, MAX_RATIO * size)

    def spend(self, size: int) -> None:
        """Raises UnpacksTooFar. Where the size is known beforehand, call it before unpacking."""
        self.left -= size
        if self.left < 0:
            raise UnpacksTooFar
