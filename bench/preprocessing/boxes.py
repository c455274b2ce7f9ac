"""Bounding boxes on a scan, in the format of `--box` and of the RefusedPage messages."""

import re
from typing import NamedTuple, override

from ..errors import InputError


class Box(NamedTuple):
    """A rectangle in pixels of the upright scan. `x` and `y` are its top left corner."""

    x: int
    y: int
    width: int
    height: int

    @override
    def __str__(self) -> str:
        return ",".join(map(str, self))

    @property
    def slices(self) -> tuple[slice, slice]:
        """The row and column slices of the box, for indexing an image."""
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    @property
    def area(self) -> int:
        """The number of pixels in the box."""
        return self.width * self.height

    def translate(self, x: int, y: int) -> Box:
        """Return the box moved `x` pixels to the right and `y` down."""
        return Box(self.x + x, self.y + y, self.width, self.height)

    def intersect(self, other: Box) -> Box:
        """Return the intersection with `other`. Its area is 0 if the boxes are disjoint."""
        x, y = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        return Box(x, y, max(right - x, 0), max(bottom - y, 0))


def parse_box(text: str) -> Box:
    """Parse a `text` such as `120,40,600,200`."""
    numbers = re.fullmatch(r"[\[(]?" + ",".join([r"\s*(\d{1,9})\s*"] * 4) + r"[\])]?", text.strip())
    box = Box(*map(int, numbers.groups())) if numbers else None
    if box is None or not box.width or not box.height:
        raise InputError(
            "--box takes X,Y,W,H in whole pixels: the left edge, the top edge, and a width and a "
            f"height above zero, as in 120,40,600,200. It was given {text!r}"
        )
    return box
