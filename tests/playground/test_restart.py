"""The list of jobs, through a reload of the page and a restart of the service."""

from playground.driver import work_file
from playwright.sync_api import expect


def test_jobs_are_listed_and_outlast_a_run_a_reload_and_a_restart(play, server):
    slope = {
        "inputs": [{"name": "x", "dtype": "float64"}],
        "stages": [{"name": "loss", "expr": "-x"}],
        "outputs": ["loss"],
    }
    play.open(work_file(slope, inputs={"x": {"text": "0"}}))
    play.show("Fit")
    play.labelled("Method").select_option("adam")
    play.labelled("max_steps").fill("1000000000")
    first, second = play.start(), play.start()

    def badge(job):
        return play[f'[data-key="{job}"] .badge']

    expect(badge(second)).to_have_text("queued")
    play.button("Cancel").click()
    expect(badge(second)).to_have_text("cancelled")
    play[f'[data-key="{first}"]'].click()
    play.run()
    play.show("Jobs")
    play.reload()
    expect(play["#job .badge"]).to_have_text("running")
    expect(play.labelled("Plot of the loss")).to_be_visible()

    server.stop()
    expect(play["#job .badge"]).to_have_text("reconnecting")
    server.start()
    expect(play["#job .badge"]).to_have_text("running")
    play.button("Cancel").click()
    assert float(play.rows("Estimates")["x"][0]) > 0
    expect(badge(first)).to_have_text("cancelled")

    play.page.once("dialog", lambda dialog: dialog.accept())
    play.button("Delete the job").click()
    expect(badge(first)).to_have_count(0)
    assert server.client.get(f"/v1/jobs/{first}").status_code == 404
