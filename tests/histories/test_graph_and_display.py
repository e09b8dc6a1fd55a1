import cohorts
import matplotlib.pyplot as plt
import pytest
from small_histories import GRAPH, intervals, table, values

import bayes_ms as bms


def test_graph_forms_and_presets():
    assert bms.StateGraph(["well -> ill", ("well", "dead"), "ill->dead"]) == GRAPH
    assert bms.StateGraph.competing_risks(["a", "b"]).absorbing == ("a", "b")
    assert bms.StateGraph(["a->b", "b->a", "a->a"]).absorbing == ()


@pytest.mark.parametrize(
    ("transitions", "message"),
    [
        ([], "at least one"),
        (["a->b", ("a", "b")], "twice"),
        (["a-b"], "Cannot read"),
        ([(0, i) for i in range(1, 10_000)], "10,000 states is past the limit"),
    ],
)
def test_bad_graphs(transitions, message):
    with pytest.raises(ValueError, match=message):
        bms.StateGraph(transitions)


def test_summary():
    data = intervals((1, 0, 2, "well", "ill"), (1, 2, 6, "ill", "dead"), (2, 1, 3, "well", None))
    assert data.summary().to_numpy().tolist() == [[2, 1, 4, 0.25], [2, 0, 4, 0], [1, 1, 4, 0.25]]
    assert "Delayed entry: 1 subject." in repr(data)


def test_subset():
    data = cohorts.mgus2()
    part = data.subset([56, 3])
    assert part.to_intervals().equals(
        data.to_intervals().query("id in (3, 56)").reset_index(drop=True)
    )
    assert part.notes == {"subjects left out of this subset": 1382}
    for ids, message in [([3, 9999], "9999"), ([], "at least one"), (data.ids > 3, "not a mask")]:
        with pytest.raises(bms.DataError, match=message):
            data.subset(ids)


def test_text_stays_text():
    graph = bms.StateGraph([("all", "<b>ill</b>"), ("all", "$x^$"), ("<b>ill</b>", "a/b")])
    df = table((1, 0, 2, "all", "<b>ill</b>"), (2, 0, 3, "all", "$x^$"), **{"<i>age (y)": [1, 2]})
    data = bms.Histories.from_intervals(df, graph, clocks={"$c^$": "<i>age (y)"})
    assert values(data, "<i>age (y)").tolist() == [1, 2]
    lexis = data.lexis("time", "$c^$")
    for shown in (graph, data, data.audit(), lexis):
        assert "<b>ill</b>" in repr(shown)
        assert "&lt;b&gt;ill&lt;/b&gt;" in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()
        assert "<i>" not in shown._repr_html_()
    for figure in (data.plot().figure, lexis.plot()[0].figure):
        figure.canvas.draw()  # "$x^$" is not valid mathematics, and would fail here
        plt.close(figure)


def test_the_plot_shows_every_state_and_count():
    data = cohorts.ebmt4()
    figure, ax = plt.subplots()
    assert data.plot(ax) is ax
    figure.canvas.draw()
    counts = [f"{n:,}" for n in data.summary()["events"]]
    assert [text.get_text() for text in ax.texts] == [*data.graph.states, *counts]
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(a.overlaps(b) for i, a in enumerate(boxes) for b in boxes[:i])
    plt.close(figure)
