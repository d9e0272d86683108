"""Invariants of every export, and queries over spans."""

from collections import Counter

from collector import get_attributes

JAEGER_SPAN_LIMIT = 20_000


def assert_complete_traces(spans, external_parents=()):
    """Asserts unique ids, resolvable references and Jaeger's size limit. Returns the trace sizes."""
    seen, referenced, sizes = set(external_parents), set(), Counter()
    for span in spans:
        key = span.trace_id + span.span_id
        assert len(key) == 24 and key not in seen
        assert 0 < span.start_time_unix_nano <= span.end_time_unix_nano
        seen.add(key)
        sizes[span.trace_id.hex()] += 1
        if span.parent_span_id:
            referenced.add(span.trace_id + span.parent_span_id)
        referenced.update(link.trace_id + link.span_id for link in span.links)
    assert not referenced - seen
    assert max(sizes.values()) < JAEGER_SPAN_LIMIT
    return sizes


def count_span_executions(spans):
    """Returns the execution count of each thunk, from individual and aggregated spans."""
    counts = Counter()
    for attributes in map(get_attributes, spans):
        if attributes.get("thunkscope.span") == "thunk" and "thunkscope.partial" not in attributes:
            counts[attributes["thunkscope.thunk.name"]] += attributes.get(
                "thunkscope.folded.count", 1
            )
    return counts


def filter_by_kind(spans, kind):
    return [span for span in spans if get_attributes(span).get("thunkscope.span") == kind]
