"""Reference implementations: each model's score for one user and one item, in plain numpy loops.

`w` holds the weights by name, `by_user` and `by_item` the histories, and (u, i, j) a user, an item and a partner.
"""

import numpy as np


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def apply_mlp(w, name, x):
    x = w[f"{name}.first.weight"] @ x + w[f"{name}.first.bias"]
    for index in sorted({int(key.split(".")[-2]) for key in w if key.startswith(f"{name}.rest.")}):
        layer = {key.split(".")[-1]: value for key, value in w.items() if key.startswith(f"{name}.rest.{index}.")}
        if "running_mean" in layer:
            x = (x - layer["running_mean"]) / np.sqrt(layer["running_var"] + 1e-5) * layer["weight"] + layer["bias"]
        else:
            x = layer["weight"] @ relu(x) + layer.get("bias", 0)
    return x


def get_history(config, row, target):
    """Return the history for `target`, newest first. The events of `row` have distinct times."""
    if config.history == "earlier" and target in row:
        row = row[: row.index(target)]
    return [member for member in reversed(row) if member != target][: config.history_cap]


def compute_deepicf_score(config, w, by_user, by_item, u, i, j=None):
    items = get_history(config, by_user[u], i)
    v = [w["fism.q.weight"][item] * w["fism.p.weight"][i] for item in items]
    r = np.arange(1.0, len(items) + 1) ** -config.recency
    e = np.zeros(config.dimensions)
    if items and config.pooling == "average":
        e = (r**2).sum() ** -config.average_alpha * (r @ v)
    elif items:
        s = np.exp([apply_mlp(w, "attention", v_j)[0] for v_j in v])
        e = (r**2).sum() ** -config.attention_alpha * ((r * s / s.sum() ** config.attention_beta) @ v)
    return apply_mlp(w, "mlp", e)[0] + w["fism.user_bias.weight"][u, 0] + w["fism.item_bias.weight"][i, 0]


def compute_conet_score(config, w, by_user, by_item, u, i, j=None):
    p, q_i, q_j = w["p.weight"][u], w["q.weight"][i], w["q.weight"][i if j is None else j]
    alpha = sigmoid(p @ q_i - p @ q_j) if config.pooling == "attention" else 0.5
    v = alpha * q_i + (1 - alpha) * q_j
    return apply_mlp(w, "mlp", np.concatenate([p, v]) if config.interaction == "concatenate" else p * v)[0]


def compute_convncf_score(config, w, by_user, by_item, u, i, j=None):
    maps = np.outer(w["p.weight"][u], w["q.weight"][i])[None]
    layer = 0
    while maps.shape[1] > 1:
        filters, bias = w[f"tower.{layer}.weight"], w[f"tower.{layer}.bias"]
        corners = (np.tensordot(filters[:, :, y, x], maps[:, y::2, x::2], 1) for y in (0, 1) for x in (0, 1))
        maps = relu(sum(corners) + bias[:, None, None])
        layer += 1
    return apply_mlp(w, "mlp", maps.ravel())[0]


def compute_comet_score(config, w, by_user, by_item, u, i, j=None):
    def apply_tower(name, rows, height, pooling):
        stack = np.zeros((height, config.dimensions))
        pooled = []
        stack[: len(rows)] = rows[:height]
        for bank, width in enumerate(width for width in config.filter_widths if width <= config.dimensions):
            filters, bias = w[f"{name}.filters.{bank}.weight"], w[f"{name}.filters.{bank}.bias"]
            windows = [stack[:, index : index + width] for index in range(config.dimensions - width + 1)]
            feature_map = np.array([np.tensordot(filters, window, 2) + bias for window in windows])
            pooled.extend(relu(feature_map).max(0) if pooling == "max" else feature_map.T.ravel())
        return apply_mlp(w, f"{name}.mlp", np.array(pooled))

    p, q = w["p.weight"], w["q.weight"]
    user = apply_tower("user_tower", q[get_history(config, by_user[u], i)], config.history_cap, config.user_pooling)
    others = [other for other in reversed(by_item[i]) if other != u]
    item = apply_tower("item_tower", p[others], config.item_history_cap or config.history_cap, "max")
    return w["w"] @ ((p[u] + user) * (q[i] + item))


def compute_ease_scores(x, l2):
    """Fit each item's column as a ridge regression on all the others."""
    weights = np.zeros((x.shape[1], x.shape[1]))
    for item in range(x.shape[1]):
        others = np.arange(x.shape[1]) != item
        rest = x[:, others]
        weights[others, item] = np.linalg.solve(rest.T @ rest + l2 * np.eye(rest.shape[1]), rest.T @ x[:, item])
    return x @ weights
