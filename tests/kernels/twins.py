"""The search kernels again in plain NumPy, written from the stored format."""

import numpy as np


def cliques_of(records):
    return records[:, :32].copy().view("<u2") + (records[:, 32:48].astype(np.uint32) << 16)


def true_distances(vectors, query, metric):
    x, q = vectors.astype(float), query.astype(float)
    if metric == "l2":
        return np.linalg.norm(x - q, axis=1)
    products = (x * q).sum(1)
    return -products if metric == "dot" else 1 - products / np.linalg.norm(x, axis=1) / np.linalg.norm(q)


def rounded_query(point):
    """The point in 7 bits, and its squared length less that of the rounding."""
    step = abs(point).max() / 63
    coarse = np.rint(point / step) * step
    return coarse, (coarse**2).sum() - ((coarse - point) ** 2).sum()


def to_anchors(arrays, point):
    coarse, norm = rounded_query(point)
    anchors = arrays["anchors"] * arrays["anchors_steps"][:, None].astype(float)
    return norm - 2 * anchors @ coarse + (anchors**2).sum(1) + arrays["anchor_lifts"]


def estimates(arrays, codes, heads, point):
    """(blocks, 32) estimates and scales, and the step of the table."""
    codebook = arrays["codebook"]
    subspaces, span, _ = codebook.shape
    on_axes = (arrays["axes"] * arrays["axes_steps"][:, None].astype(float)) @ rounded_query(point)[0]
    table = np.einsum("sa,sac->sc", on_axes.reshape(subspaces, span), codebook)
    step = abs(table).max() / 63
    table = np.floor(table / step + 0.5) * step

    packed = codes[:, :-128].reshape(len(codes), -1, 2, 16, 2).swapaxes(3, 4).reshape(len(codes), -1, 2, 32)
    symbols = np.concatenate([packed & 15, packed >> 4], axis=2).reshape(len(codes), subspaces, 32)
    terms = codes[:, -128:].copy().view("<u4")
    scales, biases = (terms << 16).view("f4"), (terms & 0xFFFF0000).view("f4")
    sums = table[np.arange(subspaces)[:, None], symbols].sum(1)
    return to_anchors(arrays, point)[heads[:, 0], None] + biases - 2 * scales * sums, scales, step


def fired(cliques, distances, edge, reach, gain, already):
    """The parts that the rows' votes make fire."""
    inputs = {}
    for clique, distance in zip(cliques, distances, strict=True):
        vote = gain * np.clip(1 + (edge - distance) / reach, 0, 3)
        for place, part in enumerate(clique):
            inputs[part] = inputs.get(part, 0) + np.rint(1024 * vote / (1 + 0.06 * place))
    return {part for part, total in inputs.items() if total >= 1024} - set(already)
