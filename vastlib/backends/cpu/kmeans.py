"""k-means for thousands of small point sets at once. One scikit-learn call for each would outweigh the epoch."""

import numpy as np
import torch
from torch import Tensor

from vastlib.compilation import compile_kernel
from vastlib.method.kernels import Kernels

RESTART_COUNT, MAX_ITERATIONS = 10, 300


class ClusteringKernels(Kernels):
    """The reference kernels, and k-means on the CPU for tensors on any device."""

    def cluster_positions(
        self, positions: Tensor, alive: Tensor, cluster_count: int, rng: np.random.Generator
    ) -> Tensor:
        labels = cluster_steps(positions.float().numpy(force=True), alive.numpy(force=True), cluster_count, rng)
        return torch.from_numpy(labels).to(positions.device)


@compile_kernel()
def cluster_steps(positions: np.ndarray, alive: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Cluster each step's living agents: (steps, agents, 2) -> (steps, agents). Dead agents join the nearest center."""
    steps, agents = alive.shape
    labels = np.zeros((steps, agents), np.int64)
    all_points = np.empty((2, agents), np.float32)
    points, weights = np.empty((2, agents), np.float32), np.empty(agents, np.float32)
    distances, nearest = np.empty(agents, np.float32), np.empty(agents, np.int32)
    for t in range(steps):
        point_count = 0  # agents at one position become one weighted point
        for i in range(agents):
            all_points[0, i], all_points[1, i] = positions[t, i, 0], positions[t, i, 1]
            if alive[t, i]:
                j = 0
                while j < point_count and (points[0, j] != all_points[0, i] or points[1, j] != all_points[1, i]):
                    j += 1
                if j == point_count:
                    points[0, j], points[1, j], weights[j] = all_points[0, i], all_points[1, i], 0
                    point_count += 1
                weights[j] += 1
        if point_count:
            _assign_points(
                all_points,
                _find_best_centers(points, weights[:point_count], min(k, point_count), rng),
                distances,
                nearest,
            )
            labels[t] = nearest
    return labels


@compile_kernel(fastmath=True)
def _find_best_centers(points: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Lloyd's algorithm from several k-means++ starts: the (2, k) centers of least inertia."""
    n = len(weights)
    centers, best_centers, best_inertia = np.empty((2, k), np.float32), np.zeros((2, k), np.float32), np.float32(1e38)
    distances, labels, sums = np.empty(n, np.float32), np.empty(n, np.int32), np.empty((3, k), np.float32)
    for _ in range(RESTART_COUNT):
        _initialize_centers(points, weights, centers, distances, rng)
        for _ in range(MAX_ITERATIONS):
            _assign_points(points, centers, distances, labels)
            for c in range(k):
                sums[0, c] = sums[1, c] = sums[2, c] = 0
            for i in range(n):
                sums[0, labels[i]] += weights[i] * points[0, i]
                sums[1, labels[i]] += weights[i] * points[1, i]
                sums[2, labels[i]] += weights[i]
            moved = False
            for c in range(k):
                if sums[2, c] > 0:
                    x, y = sums[0, c] / sums[2, c], sums[1, c] / sums[2, c]
                    moved |= x != centers[0, c] or y != centers[1, c]
                    centers[0, c], centers[1, c] = x, y
            if not moved:
                break
        inertia = np.float32(0)
        for i in range(n):
            inertia += weights[i] * distances[i]
        if inertia < best_inertia:
            best_inertia, best_centers, centers = inertia, centers, best_centers
        if k in (1, n):  # all restarts give the same result
            break
    return best_centers


@compile_kernel(inline="always")
def _compute_squared_distance(points: np.ndarray, i: int, x: float, y: float) -> float:
    dx, dy = points[0, i] - x, points[1, i] - y
    return dx * dx + dy * dy


@compile_kernel(inline="always")
def _assign_points(points: np.ndarray, centers: np.ndarray, distances: np.ndarray, labels: np.ndarray) -> None:
    """Give each point its nearest center, and the squared distance to it."""
    for i in range(len(labels)):
        distances[i], labels[i] = 1e38, 0
    for c in range(centers.shape[1]):
        x, y = centers[0, c], centers[1, c]
        for i in range(len(labels)):
            distance = _compute_squared_distance(points, i, x, y)
            labels[i] = np.int32(c) if distance < distances[i] else labels[i]
            distances[i] = min(distance, distances[i])


@compile_kernel(inline="always")
def _initialize_centers(
    points: np.ndarray, weights: np.ndarray, centers: np.ndarray, distances: np.ndarray, rng: np.random.Generator
) -> None:
    """k-means++ (Arthur and Vassilvitskii, 2007): draw each center by its squared distance from those before."""
    n = len(weights)
    total = np.float32(0)
    for i in range(n):
        distances[i] = 1
        total += weights[i]
    for c in range(centers.shape[1]):
        remaining_weight, drawn_index = rng.random() * total, 0
        while drawn_index < n - 1 and remaining_weight >= weights[drawn_index] * distances[drawn_index]:
            remaining_weight -= weights[drawn_index] * distances[drawn_index]
            drawn_index += 1
        x, y = points[0, drawn_index], points[1, drawn_index]
        centers[0, c], centers[1, c], total = x, y, np.float32(0)
        for i in range(n):
            distance = _compute_squared_distance(points, i, x, y)
            distances[i] = min(distance, distances[i]) if c else distance
            total += weights[i] * distances[i]
