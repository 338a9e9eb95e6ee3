import numpy as np

from stream_ad.records import Frame, Layout


def frame(values, text=None, source="table"):
    values = np.asarray(values, float)
    words = None if text is None else np.array(text, object).reshape(len(values), -1)
    layout = Layout(
        tuple(f"c{column}" for column in range(values.shape[1])),
        () if words is None else tuple(f"t{column}" for column in range(words.shape[1])),
    )
    return Frame(source, layout, np.arange(len(values), dtype=float), values, words)


def traffic(count, seed=0):
    """Two tied channels, a constant, a heavy-tailed count and a category."""
    random = np.random.default_rng(seed)
    level = random.normal(size=count)
    columns = [level, 100 + 5 * level + random.normal(0, 0.1, count), np.zeros(count)]
    sizes = np.round(np.exp(random.uniform(0, 12, count)))
    return frame(np.column_stack([*columns, sizes]), random.choice(["tcp", "udp"], count))


def write_table(path, seed=0, rows=120):
    """Normal rows lie on a line, and every fifth row is an anomaly that lies off it."""
    random = np.random.default_rng(seed)
    anomalous = np.arange(rows) % 5 == 0
    values = random.normal(size=(rows, 1)) + random.normal(0, 0.05, (rows, 5))
    values[anomalous] += [2, -2, 2, -2, 2]
    lines = [
        ",".join(["anomaly" if odd else "nominal", *map(str, row)])
        for odd, row in zip(anomalous, values, strict=True)
    ]
    path.write_text("\n".join(["label,v1,v2,v3,v4,v5", *lines]))
    return path
