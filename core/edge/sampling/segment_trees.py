"""Segment trees of weighted items, many to one arena.

A tree keeps its items in the order of their arrival, and a removal leaves a hole. Which item a
draw finds therefore depends on that order alone, never on when the tree was last packed.

Weights are integers, so sums are exact. Each tree has one lazy tag, which counts towards the
weight of every item: adding to all items is one addition. A cell has eight children. A tree's
levels lie one after another, the top first and the leaves last.
"""

from dataclasses import dataclass

import numpy as np

from edgewake.core.native.intrinsics import choose, prefetch
from edgewake.core.native.jit import inline_routine, lean_kernel, routine
from edgewake.core.native.structs import Array, Struct

FAN, SHIFT = 8, 3

TREE = np.dtype(
    [
        ("total", "i8"),  # of the leaves, without the tag
        ("tag", "i8"),
        ("top", "i4"),  # the first cell of the top level
        ("leaves", "i4"),  # the first leaf
        ("depth", "i4"),  # levels above the leaves
        ("capacity", "i4"),
        ("used", "i4"),  # leaves taken, holes included
        ("live", "i4"),
    ]
)
WALK = np.dtype([(name, "i8") for name in ("tree", "target", "start", "place", "item")])


@dataclass(eq=False)
class Forest(Struct):
    """Trees and their cells. An item is a number that stands in at most one tree."""

    trees: Array
    places: Array  # for each item, its leaf within its tree
    sums: Array  # for each cell, the weight below it, without the tag
    marks: Array  # in a leaf, its item + 1, or 0 for a hole; above, the items below
    taken: Array  # the number of cells handed out


def new_forest(trees: int, items: int) -> Forest:
    """Make empty trees. `repack` gives them cells."""
    sums, marks = np.zeros(FAN, np.int64), np.zeros(FAN, np.int32)
    places = np.zeros(items, np.int32)
    return Forest(np.zeros(trees, TREE), places, sums, marks, np.zeros(1, np.int64))


@routine
def tree_weight(f: Forest, tree: int) -> int:
    t = f.trees[tree]
    weight: int = t.total + t.tag * t.live
    return weight


@routine
def item_at(f: Forest, tree: int, place: int) -> int:
    """Return the item in a leaf, or -1 for a hole."""
    item: int = f.marks[f.trees[tree].leaves + place] - 1
    return item


@inline_routine
def item_weight(f: Forest, tree: int, item: int) -> int:
    t = f.trees[tree]
    weight: int = f.sums[t.leaves + f.places[item]] + t.tag
    return weight


@routine
def _level_size(capacity: int, level: int) -> int:
    return ((capacity - 1) >> (SHIFT * level)) + 1


@inline_routine
def _add(f: Forest, tree: int, place: int, weight: int, count: int) -> None:
    t = f.trees[tree]
    start, capacity = t.leaves, t.capacity
    t.total += weight
    t.live += count
    f.sums[np.uint64(start + place)] += weight
    for level in range(1, t.depth + 1):
        start -= _level_size(capacity, level)
        cell = np.uint64(start + (place >> (SHIFT * level)))  # unsigned: no check for wrap-around
        f.sums[cell] += weight
        if count:
            f.marks[cell] += count


@inline_routine
def set_weight(f: Forest, tree: int, item: int, weight: int) -> None:
    change = weight - item_weight(f, tree, item)
    if change:
        _add(f, tree, f.places[item], change, 0)


@routine
def remove(f: Forest, tree: int, item: int) -> None:
    t, place = f.trees[tree], f.places[item]
    _add(f, tree, place, -f.sums[t.leaves + place], -1)
    f.marks[t.leaves + place] = 0
    if t.live == 0:
        t.used = 0


@inline_routine
def _pick(f: Forest, first: int, level: int, target: int, scale: int, tag: int) -> tuple[int, int]:
    """Choose among the eight cells from `first` on. Return the choice and the rest of `target`."""
    return choose(f.sums, f.marks, first, (scale, 1 << 31 if level else 1, tag), target)


@inline_routine
def _descend(f: Forest, tree: int, target: int, scale: int, tag: int) -> int:
    t = f.trees[tree]
    start, place = t.top, 0
    for level in range(t.depth, -1, -1):
        choice, target = _pick(f, start + FAN * place, level, target, scale, tag)
        place = FAN * place + choice
        start += _level_size(t.capacity, level)
    return item_at(f, tree, place)


@inline_routine
def draw(f: Forest, tree: int, target: int) -> int:
    """Find the item where the running weight passes `target`."""
    return _descend(f, tree, target, 1, f.trees[tree].tag)


@inline_routine
def _fetch_cells(f: Forest, first: int) -> None:
    for cell in (first, first + FAN - 1):
        prefetch(f.sums, cell)
        prefetch(f.marks, cell)


@routine
def draw_together(f: Forest, walks: Array) -> None:
    """Do as `draw` for several walks, a level at a time, so that their cache misses overlap."""
    depth = 0
    for i in range(len(walks)):
        walk, t = walks[i], f.trees[walks[i].tree]
        walk.start, walk.place, depth = t.top, 0, max(depth, t.depth)
        _fetch_cells(f, t.top)
    for level in range(depth, -1, -1):
        for i in range(len(walks)):
            walk, t = walks[i], f.trees[walks[i].tree]
            if level <= t.depth:
                first = walk.start + FAN * walk.place
                choice, walk.target = _pick(f, first, level, walk.target, 1, t.tag)
                walk.place = FAN * walk.place + choice
                walk.start += _level_size(t.capacity, level)
                if level:
                    _fetch_cells(f, walk.start + FAN * walk.place)
    for i in range(len(walks)):
        walks[i].item = item_at(f, walks[i].tree, walks[i].place)


@routine
def select(f: Forest, tree: int, rank: int) -> int:
    """Find an item by its rank of arrival: 0 is the oldest."""
    return _descend(f, tree, rank, 0, 1)


@routine
def _move(f: Forest, tree: int, sums: Array, marks: Array, top: int, capacity: int) -> int:
    """Pack a tree's leaves from `sums` and `marks` into cells from `top` on. Return their end."""
    t = f.trees[tree]
    depth, leaves = 0, top
    while _level_size(capacity, depth) > FAN:
        depth += 1
        leaves += _level_size(capacity, depth)
    used = 0
    for place in range(t.used):
        mark = marks[t.leaves + place]
        if mark:
            f.sums[leaves + used], f.marks[leaves + used] = sums[t.leaves + place], mark
            if used != place:
                f.places[mark - 1] = used
            used += 1
    for cell in range(leaves + used, leaves + capacity):
        f.sums[cell], f.marks[cell] = 0, 0
    t.top, t.leaves, t.depth, t.capacity, t.used = top, leaves, depth, capacity, used
    _sum_levels(f, tree)
    return leaves + capacity


@routine
def _sum_levels(f: Forest, tree: int) -> None:
    t = f.trees[tree]
    below = t.leaves
    for level in range(t.depth):
        size = _level_size(t.capacity, level)
        above = below - _level_size(t.capacity, level + 1)
        for parent in range(below - above):
            weight, count = 0, 0
            for cell in range(below + FAN * parent, below + min(FAN * parent + FAN, size)):
                weight += f.sums[cell]
                count += f.marks[cell] if level else min(f.marks[cell], 1)
            f.sums[above + parent], f.marks[above + parent] = weight, count
        below = above


@routine
def append(f: Forest, tree: int, item: int, weight: int) -> None:
    """Add an item as the newest. The arena must have spare cells: see `has_capacity`."""
    t = f.trees[tree]
    if t.used == t.capacity:
        if t.live + t.live // 4 < t.capacity:
            _move(f, tree, f.sums, f.marks, t.top, min(t.capacity, 2 * t.live + 2))
        else:
            f.taken[0] = _move(f, tree, f.sums, f.marks, f.taken[0], t.live + t.live // 2 + 2)
    f.places[item] = t.used
    f.marks[t.leaves + t.used] = item + 1
    _add(f, tree, t.used, weight - t.tag, 1)
    t.used += 1


@inline_routine
def has_capacity(f: Forest, one: int, other: int) -> bool:
    """Say whether two trees can each take an item."""
    a, b = f.trees[one], f.trees[other]
    growing = a.live * (a.used == a.capacity) + b.live * (b.used == b.capacity)
    fits: bool = f.taken[0] + 2 * growing + 8 * FAN <= len(f.sums)
    return fits


@inline_routine
def all_have_capacity(f: Forest, items: int) -> bool:
    """Say whether every tree of a small forest can take up to `2 * FAN` items."""
    growing = 0
    for tree in range(len(f.trees)):
        t = f.trees[tree]
        growing += t.live * (t.used + items > t.capacity)
    fits: bool = f.taken[0] + 2 * growing + 64 * FAN <= len(f.sums)
    return fits


@lean_kernel
def _move_all(f: Forest, sums: Array, marks: Array, capacities: Array) -> None:
    f.taken[0] = 0
    for tree in range(len(f.trees)):
        f.taken[0] = _move(f, tree, sums, marks, f.taken[0], capacities[tree])


def repack(f: Forest, coming: Array | int = 0) -> None:
    """Fit each tree to its items and those `coming`, in a new arena with cells to spare."""
    live = f.trees["live"].astype(np.int64) + coming
    capacities = live + (live + 4) // 8
    tall = capacities[capacities > FAN]
    cells = int(capacities.sum() + (tall // (FAN - 1) + np.log2(tall) // SHIFT + 1).sum())
    # A tree of four items or more now has a free leaf, so `has_capacity` holds for any two.
    cells += max(cells, len(f.trees)) // 3 + 4096
    if cells >= 2**31:
        raise ValueError("the graph has outgrown one model: lower max_edges, or add workers")
    sums, marks = f.sums, f.marks
    f.sums, f.marks = np.zeros(cells, np.int64), np.zeros(cells, np.int32)
    _move_all(f, sums, marks, capacities)


@lean_kernel
def _append_all(f: Forest, trees: Array, items: Array, weights: Array) -> None:
    for i in range(len(items)):
        t = f.trees[trees[i]]
        f.places[items[i]] = t.used
        f.sums[t.leaves + t.used], f.marks[t.leaves + t.used] = weights[i], items[i] + 1
        t.total += weights[i]
        t.used += 1
        t.live += 1
    for tree in range(len(f.trees)):
        _sum_levels(f, tree)


def bulk_append(f: Forest, trees: Array, items: Array, leaves: Array) -> None:
    """Append many items, each to its tree. `leaves` are their weights without the tag."""
    repack(f, np.bincount(trees, minlength=len(f.trees)))
    trees, items = (np.ascontiguousarray(one, np.int32) for one in (trees, items))
    _append_all(f, trees, items, np.ascontiguousarray(leaves))


def items_of(f: Forest, tree: int, newest: int | None = None) -> Array:
    """List a tree's items, oldest first: all, or those in its `newest` leaves."""
    start, used = int(f.trees["leaves"][tree]), int(f.trees["used"][tree])
    marks = f.marks[start + (0 if newest is None else max(0, used - newest)) : start + used]
    items: Array = marks[marks > 0] - 1
    return items


def leaves_of(f: Forest, trees: Array, items: Array) -> Array:
    """Return the weights of items, without the tags of their trees."""
    leaves: Array = f.sums[f.trees["leaves"][trees] + f.places[items]]
    return leaves
