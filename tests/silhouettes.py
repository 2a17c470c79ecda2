"""Outlines of known shape, and pictures of them."""

import numpy as np


def blob(points=300, stretch=2.0, lobes=((3, 0.15, 0.0), (2, 0.08, 0.7), (1, 0.1, 1.0))):
    """Anticlockwise around the origin. Each lobe is a frequency, an amplitude and a phase."""
    angle = np.linspace(0, 2 * np.pi, points, endpoint=False)
    radius = 1 + sum(size * np.cos(k * angle + phase) for k, size, phase in lobes)
    return np.column_stack([stretch * radius * np.cos(angle), radius * np.sin(angle)])


def turned(points, angle):
    return points @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]


def anyhow(points, rng):
    """The same outline in any place, size and orientation, from any start, in either direction."""
    moved = turned(points, rng.uniform(0, 7)) * rng.uniform(0.5, 20) + rng.normal(0, 50, 2)
    return np.roll(moved, rng.integers(len(points)), axis=0)[:: rng.choice([1, -1])]


def coverage(points, shape=(140, 200), fine=4):
    """The share of each pixel that a polygon covers, with y upwards from the bottom row."""
    height, width = shape
    a, b = (np.roll(points, shift, axis=0).T * fine + (fine - 1) / 2 for shift in (0, -1))
    rows = np.arange(height * fine)[:, None]
    row, side = np.nonzero((a[1] <= rows) != (b[1] <= rows))
    x = a[0, side] + (row - a[1, side]) / (b[1] - a[1])[side] * (b[0] - a[0])[side]
    crossings = np.zeros((height * fine, width * fine + 1), np.uint8)
    np.add.at(crossings, (row, np.ceil(x).clip(0, width * fine).astype(int)), 1)
    inside = crossings.cumsum(axis=1, dtype=np.uint8)[:, :-1] % 2
    return inside.reshape(height, fine, width, fine).mean(axis=(1, 3))[::-1]


def area(points):
    x, y = points.T
    return np.sum(x * np.roll(y, -1) - y * np.roll(x, -1)) / 2


def distances(points, polygon):
    """From each point to a closed polygon."""
    sides, offsets = np.roll(polygon, -1, axis=0) - polygon, points[:, None] - polygon
    along = (np.sum(offsets * sides, axis=2) / np.sum(sides**2, axis=1)).clip(0, 1)
    return np.linalg.norm(offsets - along[..., None] * sides, axis=2).min(axis=1)
