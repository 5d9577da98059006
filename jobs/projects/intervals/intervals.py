def merge(intervals):
    """The fewest (start, end) pairs, in order, that cover what `intervals` cover."""
    merged = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], end)
        else:
            merged.append((start, end))
    return merged
