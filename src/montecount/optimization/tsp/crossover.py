"""Edge assembly crossover (Nagata and Kobayashi) on a population of tours.

The edges that belong to only one of two parents decompose into alternating cycles. A child is the first
parent with the edges of one cycle exchanged, and the resulting subtours joined by cheap 2-opt moves. The
child with the best ratio of gain to lost population entropy replaces that parent.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from montecount.jit.decorators import helper, kernel
from montecount.numerics.arrays import Floats, IntRows, Ints, Longs, Words, to_signed
from montecount.numerics.random import sample_word, seed_generator
from montecount.optimization.tsp.distance_model import DistanceModel, compute_edge_cost, is_fixed_edge
from montecount.optimization.tsp.greedy import trace_cycle

Tours = Annotated[np.ndarray, "int32", 3]  # The two neighbors, indexed by member and node.

_MAX_CHILD_COUNT = 30  # Per pair of parents.
_HASH_SLOTS_PER_NODE = 64  # At least; the table size is a power of two.
_FALLBACK_NODE_COUNT = 10  # Subtour nodes compared with all nodes when no neighbor lies outside.
_MIN_ENTROPY_LOSS = 1e-9  # Keeps the ratio of gain to entropy loss finite and positive.


class Population(NamedTuple):
    """Tours, with the edge frequencies that measure their diversity."""

    tours: Tours
    lengths: Longs
    edge_counts: Ints  # The number of members that contain each edge, indexed by its hash.
    entropies: Floats  # The entropy term of an edge, indexed by that number.
    rng_state: Words

    @classmethod
    def from_tours(cls, tours: Tours, lengths: Longs, rng: np.random.Generator) -> Population:
        member_count, node_count, _ = tours.shape
        edge_counts = np.zeros(_HASH_SLOTS_PER_NODE << node_count.bit_length(), np.int32)
        nodes = np.broadcast_to(np.arange(node_count)[:, None], tours.shape)
        np.add.at(
            edge_counts,
            _hash_edge(nodes[nodes < tours], tours[nodes < tours].astype(np.int64), edge_counts),
            1,
        )
        frequencies = np.arange(member_count + 1) / member_count
        return cls(
            tours,
            lengths,
            edge_counts,
            -frequencies * np.log(np.maximum(frequencies, 1e-9)),
            seed_generator(rng),
        )


class CrossoverWorkspace(NamedTuple):
    """Preallocated arrays of the crossover kernel."""

    order: Ints  # Of the first parent.
    positions: Ints
    unused_edges: Tours  # Per parent and node: edges that are neither in the other parent nor in a cycle.
    path_indices: IntRows  # Per node and parent of the next edge: the index in `path`.
    path: Ints
    cycles: Ints  # Concatenated node lists. Each cycle starts with an edge of the first parent.
    cycle_offsets: Ints
    cut_positions: Ints  # Positions in `order` after which the child is cut.
    subtour_ids: Ints  # The subtour of the segment that ends at each cut.
    subtour_sizes: Ints
    members: Ints  # The nodes of the smallest subtour.
    is_in_subtour: Ints
    changes: IntRows  # The child, as rows (node, old neighbor, new neighbor).
    best_changes: IntRows

    @classmethod
    def allocate_buffers(cls, node_count: int) -> CrossoverWorkspace:
        order, positions = np.zeros((2, node_count), np.int32)
        unused_edges = np.zeros((2, node_count, 2), np.int32)
        path_indices = np.full((node_count, 2), -1, np.int32)
        buffers = [*np.zeros((8, 2 * node_count + 2), np.int32), *np.zeros((2, 6 * node_count, 3), np.int32)]
        return cls(order, positions, unused_edges, path_indices, *buffers)


@helper
def _hash_edge(low: Any, high: Any, edge_counts: Ints) -> Any:
    return (low * 0x9E3779B1 + high * 0x85EBCA6B) >> 9 & (len(edge_counts) - 1)


@helper
def _replace_link(links: IntRows, node: int, old: int, new: int) -> None:
    links[node, int(links[node, 0] != old)] = new


@helper
def _apply_change(
    links: IntRows, workspace: CrossoverWorkspace, change_count: int, node: int, old: int, new: int
) -> int:
    workspace.changes[change_count, 0] = node
    workspace.changes[change_count, 1] = old
    workspace.changes[change_count, 2] = new
    _replace_link(links, node, old, new)
    return change_count + 1


@helper
def _find_cycles(
    first_parent: IntRows, second_parent: IntRows, workspace: CrossoverWorkspace, rng_state: Words
) -> int:
    """Extract alternating cycles by a random walk that alternates between parents. Return their count."""
    unused_edges, path_indices, path = workspace.unused_edges, workspace.path_indices, workspace.path
    for node in range(len(first_parent)):
        for side in range(2):
            a, b = first_parent[node, side], second_parent[node, side]
            unused_edges[0, node, side] = (
                -1 if a == second_parent[node, 0] or a == second_parent[node, 1] else a
            )
            unused_edges[1, node, side] = (
                -1 if b == first_parent[node, 0] or b == first_parent[node, 1] else b
            )
    cycle_count = stored_count = 0
    for origin in range(len(first_parent)):
        path[0], path_indices[origin, 0] = origin, 0
        depth = 0
        while depth or max(unused_edges[0, origin, 0], unused_edges[0, origin, 1]) >= 0:
            node, edges = path[depth], unused_edges[depth & 1]
            side = to_signed(sample_word(rng_state) >> np.uint64(63))
            side ^= edges[node, side] < 0
            next_node, edges[node, side] = edges[node, side], -1
            _replace_link(edges, next_node, node, -1)
            depth += 1
            path[depth] = next_node
            cycle_start = path_indices[next_node, depth & 1]
            if cycle_start < 0:
                path_indices[next_node, depth & 1] = depth
                continue
            for index in range(cycle_start, depth):
                workspace.cycles[stored_count] = path[index + (cycle_start & 1)]
                path_indices[path[index], index & 1] = -1
                stored_count += 1
            cycle_count += 1
            depth = cycle_start
            workspace.cycle_offsets[cycle_count] = stored_count
            path_indices[next_node, depth & 1] = depth
        path_indices[origin, 0] = -1
    return cycle_count


@helper
def _find_subtour(workspace: CrossoverWorkspace, cut_count: int, node: int) -> int:
    low, high = 0, cut_count
    while low < high:
        middle = (low + high) >> 1
        low, high = (
            (middle + 1, high)
            if workspace.cut_positions[middle] < workspace.positions[node]
            else (low, middle)
        )
    return workspace.subtour_ids[low if low < cut_count else 0]


@helper
def _merge_subtours(workspace: CrossoverWorkspace, cut_count: int, a: int, b: int) -> int:
    """Merge the subtours of nodes `a` and `b`. Return 1 if they were distinct, and otherwise 0."""
    kept_id, merged_id = _find_subtour(workspace, cut_count, a), _find_subtour(workspace, cut_count, b)
    if kept_id == merged_id:
        return 0
    workspace.subtour_sizes[kept_id] += workspace.subtour_sizes[merged_id]
    for segment in range(cut_count):
        workspace.subtour_ids[segment] = (
            kept_id if workspace.subtour_ids[segment] == merged_id else workspace.subtour_ids[segment]
        )
    return 1


@helper
def _collect_smallest_subtour(workspace: CrossoverWorkspace, cut_count: int) -> int:
    """Write the nodes of the smallest subtour to `workspace.members`, and return their count."""
    smallest_id = workspace.subtour_ids[0]
    member_count = 0
    node_count = len(workspace.order)
    for segment in range(cut_count):
        if workspace.subtour_sizes[workspace.subtour_ids[segment]] < workspace.subtour_sizes[smallest_id]:
            smallest_id = workspace.subtour_ids[segment]
    for segment in range(cut_count):
        if workspace.subtour_ids[segment] == smallest_id:
            previous_cut = (
                workspace.cut_positions[segment - 1]
                if segment
                else workspace.cut_positions[cut_count - 1] - node_count
            )
            for position in range(previous_cut + 1, workspace.cut_positions[segment] + 1):
                workspace.members[member_count] = workspace.order[position]
                workspace.is_in_subtour[workspace.order[position]] = 1
                member_count += 1
    return member_count


@helper
def _find_cheapest_join(
    model: DistanceModel, links: IntRows, workspace: CrossoverWorkspace, member_count: int
) -> tuple[int, int, int, int, int]:
    """Return (cost, a, b, c, d) for the cheapest exchange that joins the collected subtour to another.

    It replaces (a, b) in the subtour and (c, d) outside it by (a, c) and (b, d).
    """
    best_join = (1 << 62, -1, -1, -1, -1)
    neighbor_count = model.neighbors.shape[1]
    for scan_all_nodes in (False, True):  # A subtour may be a cluster with no neighbor outside.
        for member in range(min(member_count, _FALLBACK_NODE_COUNT) if scan_all_nodes else member_count):
            a = to_signed(
                workspace.members[
                    member * member_count // min(member_count, _FALLBACK_NODE_COUNT)
                    if scan_all_nodes
                    else member
                ]
            )
            for index in range(len(links) if scan_all_nodes else neighbor_count):
                c = index if scan_all_nodes else to_signed(model.neighbors[a, index])
                if workspace.is_in_subtour[c]:
                    continue
                for pair in range(4):
                    b, d = to_signed(links[a, pair & 1]), to_signed(links[c, pair >> 1])
                    if not (is_fixed_edge(model, a, b) or is_fixed_edge(model, c, d)):
                        join_cost = (
                            compute_edge_cost(model, a, c)
                            + compute_edge_cost(model, b, d)
                            - compute_edge_cost(model, a, b)
                            - compute_edge_cost(model, c, d)
                        )
                        if join_cost < best_join[0]:
                            best_join = join_cost, a, b, c, d
        if best_join[1] >= 0:
            break
    for member in range(member_count):
        workspace.is_in_subtour[workspace.members[member]] = 0
    return best_join


@helper
def _make_child(
    model: DistanceModel, links: IntRows, workspace: CrossoverWorkspace, cycle: Ints
) -> tuple[int, int]:
    """Apply `cycle` to the parent `links` in place. Return the gain and the number of changes."""
    node_count = len(links)
    cut_count = len(cycle) // 2
    gain = change_count = 0
    for cut in range(cut_count):
        a, b = cycle[2 * cut], cycle[2 * cut + 1]
        previous_node, next_node = cycle[2 * cut - 1], cycle[2 * cut + 2 - len(cycle)]
        change_count = _apply_change(links, workspace, change_count, a, b, previous_node)
        change_count = _apply_change(links, workspace, change_count, b, a, next_node)
        gain += compute_edge_cost(model, a, b) - compute_edge_cost(model, b, next_node)
        low = min(workspace.positions[a], workspace.positions[b])
        high = max(workspace.positions[a], workspace.positions[b])
        position = low if high == low + 1 else high
        index = cut
        while index and workspace.cut_positions[index - 1] > position:
            workspace.cut_positions[index] = workspace.cut_positions[index - 1]
            index -= 1
        workspace.cut_positions[index] = position
    for cut in range(cut_count):
        workspace.subtour_ids[cut] = cut
        workspace.subtour_sizes[cut] = workspace.cut_positions[cut] - (
            workspace.cut_positions[cut - 1] if cut else workspace.cut_positions[cut_count - 1] - node_count
        )
    subtour_count = cut_count
    for cut in range(cut_count):
        subtour_count -= _merge_subtours(workspace, cut_count, cycle[2 * cut - 1], cycle[2 * cut])
    for _ in range(subtour_count - 1):
        join_cost, a, b, c, d = _find_cheapest_join(
            model, links, workspace, _collect_smallest_subtour(workspace, cut_count)
        )
        for node, old, new in ((a, b, c), (b, a, d), (c, d, a), (d, c, b)):
            change_count = _apply_change(links, workspace, change_count, node, old, new)
        _merge_subtours(workspace, cut_count, a, c)
        gain -= join_cost
    return gain, change_count


@helper
def _update_edge_counts(population: Population, changes: IntRows, sign: int) -> float:
    """Apply (`sign` 1) or revert (`sign` -1) `changes` in the edge counts. Return the entropy change."""
    edge_counts, entropies = population.edge_counts, population.entropies
    entropy_change = 0.0
    for row in range(2 * len(changes)):
        node, neighbor = to_signed(changes[row >> 1, 0]), to_signed(changes[row >> 1, 1 + (row & 1)])
        if node < neighbor:
            slot = _hash_edge(node, neighbor, edge_counts)
            max_count = len(entropies) - 1
            entropy_change -= entropies[min(edge_counts[slot], max_count)]
            edge_counts[slot] += sign if row & 1 else -sign
            entropy_change += entropies[min(edge_counts[slot], max_count)]
    return entropy_change


@kernel
def run_generation(
    model: DistanceModel,
    population: Population,
    workspace: CrossoverWorkspace,
    first_parents: Longs,
    second_parents: Longs,
) -> None:
    """Replace each of `first_parents` by its best child with the corresponding second parent."""
    for pair in range(len(first_parents)):
        links = population.tours[first_parents[pair]]
        trace_cycle(links, workspace.order)
        for position in range(len(links)):
            workspace.positions[workspace.order[position]] = position
        cycle_count = _find_cycles(
            links, population.tours[second_parents[pair]], workspace, population.rng_state
        )
        best_ratio, best_gain, best_change_count = 0.0, 0, 0
        remaining_count = _MAX_CHILD_COUNT
        for cycle in range(cycle_count):
            if (
                to_signed(sample_word(population.rng_state) >> np.uint64(1)) % (cycle_count - cycle)
                >= remaining_count
            ):
                continue
            remaining_count -= 1
            gain, change_count = _make_child(
                model,
                links,
                workspace,
                workspace.cycles[workspace.cycle_offsets[cycle] : workspace.cycle_offsets[cycle + 1]],
            )
            if gain > 0:
                ratio = gain / max(
                    _MIN_ENTROPY_LOSS, -_update_edge_counts(population, workspace.changes[:change_count], 1)
                )
                _update_edge_counts(population, workspace.changes[:change_count], -1)
                if ratio > best_ratio:
                    best_ratio, best_gain, best_change_count = ratio, gain, change_count
                    for element in range(3 * change_count):
                        workspace.best_changes[element // 3, element % 3] = workspace.changes[
                            element // 3, element % 3
                        ]
            for row in range(change_count - 1, -1, -1):
                _replace_link(
                    links, workspace.changes[row, 0], workspace.changes[row, 2], workspace.changes[row, 1]
                )
        for row in range(best_change_count):
            _replace_link(
                links,
                workspace.best_changes[row, 0],
                workspace.best_changes[row, 1],
                workspace.best_changes[row, 2],
            )
        _update_edge_counts(population, workspace.best_changes[:best_change_count], 1)
        population.lengths[first_parents[pair]] -= best_gain
