"""The editor, and the views of the pipeline's text."""

import json

from playground.driver import MARKUP, SQUARES
from playwright.sync_api import expect


def test_faults_are_marked_as_they_are_typed(play):
    stages = [{"name": "é", "expr": "x"}, {"name": "y", "expr": "é * é * nobody + 1"}]
    for text, marked, message, place in [
        ('{"inputs": [],\n "stages": [1,]}', ",", "no comma before ]", "Line 2, column 14"),
        ('{"inputs":\n\n False}', "False", "spells False as false", "Line 3, column 2"),
        ("{'inputs': []}", "'inputs'", "double quotes", "Line 1, column 2"),
        (json.dumps(SQUARES | {"stages": stages}, indent=1), "nobody", "nobody", "Line 19, column 31"),
    ]:
        play.write(text)
        expect(play.problem).to_contain_text(message)
        assert play.problem.get_by_role("button").text_content() == place
        assert "".join(play[".cm-lintRange-error"].all_text_contents()) == marked
    expect(play[".cm-lineNumbers"]).to_contain_text("19")
    play.write(SQUARES | {"inputs": [{"name": MARKUP, "shape": [MARKUP]}]})
    expect(play.problem).to_contain_text("<img src=x")
    assert play["#inputs .name"].text_content() == MARKUP
    assert play["main img"].count() == 0
    play.write(SQUARES)
    expect(play["#verdict"]).to_have_text("✓ 1 stage")
    assert play[".cm-lintRange-error"].count() == play.problem.count() == 0


def test_fields_values_names_and_built_ins_are_completed(play):
    for before, typed, after, offered, completed in [
        ('{"inputs": [{', "diff", "}]}", "differentiable", '"differentiable": '),
        ('{"inputs": [{"dtype": "', "complex1", '"}]}', "complex128", '"complex128"}'),
        ('{"stages": [{"expr": "1 + ', "logsu", '"}]}', "logsumexp(", "1 + logsumexp"),
        (
            '{"inputs": [{"name": "viscosity"}], "stages": [{"expr": "',
            "visc",
            '"}]}',
            "viscosityinput",
            ': "viscosity"}]}',
        ),
    ]:
        play.write(before + after)
        for _ in after:
            play.page.keyboard.press("ArrowLeft")
        play.page.keyboard.type(typed)
        play[".cm-tooltip-autocomplete li"].filter(has_text=offered).first.click()
        expect(play.editor).to_contain_text(completed)


def test_the_graph_needs_no_run_joins_states_and_scrolls(play):
    states = [{"name": "p", "init": "x", "next": "q"}, {"name": "q", "init": "x", "next": "p + q"}]
    wide = [{"name": f"a_rather_long_name_{i}", "expr": f"p + {i}"} for i in range(12)]
    play.show("Graph")
    play.posts.clear()
    play.write(
        {"inputs": [{"name": "x"}], "stages": [{"kind": "loop", "steps": 3, "state": states}, *wide], "outputs": ["p"]}
    )
    expect(play["#graph svg"]).to_contain_text("a_rather_long_name_11")
    assert {"q → p", "p → q", "x → p"} <= set(play["#graph path title"].all_text_contents())
    assert all(url.endswith("/outline") for url in play.posts)
    assert play["#graph text"].first.bounding_box()["height"] >= 12
    assert play.labelled("Stage graph").evaluate("frame => frame.scrollWidth > 2 * frame.clientWidth")
    assert "q → p" in play.download("Download graph.svg").read_text()


def test_no_view_shows_an_earlier_pipeline_as_current(example):
    play = example
    play.show("Adjoint")
    expect(play["#adjoint pre"]).to_contain_text("d_pitch")
    play.write("{")
    for tab in "Results", "Graph", "Adjoint", "Kernels", "Call":
        play.show(tab)
        expect(play[f"#{tab.lower()} .stale"]).to_be_visible()
    play.write(SQUARES, x="[1, 2]")
    play.run()
    for tab in "Results", "Graph", "Adjoint", "Kernels", "Call":
        play.show(tab)
        expect(play[f"#{tab.lower()} :is(pre, svg, td)"].first).to_be_visible()
        expect(play[f"#{tab.lower()}"]).not_to_contain_text("pitch")
        assert play[f"#{tab.lower()} .stale"].count() == 0
