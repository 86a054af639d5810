"""`ledger plot`: the files that it writes, and the values that it draws."""

import json
import random
import statistics
from collections import defaultdict
from xml.etree import ElementTree

import pytest
import vl_convert
from plot_helpers import MARKUP_NAME, launch_walk_study
from project import Project, flip_byte

from ledger.plots.plot import PlotOptions, build_plot_spec
from ledger.store.layout import Store


@pytest.fixture(scope="module")
def walk_study(tmp_path_factory):
    return launch_walk_study(Project(tmp_path_factory.mktemp("plot") / "lab"))


def build_spec(project, study=None, **options):
    """Return the Vega-Lite specification of a plot with `options`."""
    return build_plot_spec(Store(project.store, project.root), PlotOptions(study, **options))


def build_scenegraph(project, study=None, **options):
    return vl_convert.vegalite_to_scenegraph(build_spec(project, study, **options))["scenegraph"]


def get_plotted_points(spec):
    """Return the data rows of the first panel of `spec`."""
    return spec["datasets"]["points0"]


def render_svg_text(project, *arguments):
    """Run `ledger plot` with `arguments`, and return the text of its SVG."""
    project.run_ledger("plot", *arguments, "--output", "figures/curves.svg")
    return " ".join(ElementTree.parse(project.root / "figures/curves.svg").getroot().itertext())


def find_marks(node, mark_type):
    """Yield the items of each mark of `mark_type` under the scenegraph `node`."""
    if node.get("marktype") == mark_type and node.get("role") == "mark":
        yield node["items"]
    for item in node.get("items", []):
        yield from find_marks(item, mark_type)


def record_runs(project, points_by_run):
    """Record a run for each name in `points_by_run`, which maps it to a list of (step, values)."""
    project.write_files({"runs.json": json.dumps(points_by_run)})
    project.run_python(
        """
        import json, ledger
        for name, points in json.load(open("runs.json")).items():
            with ledger.start(name) as run:
                for step, values in points:
                    run.log(values, step)
        """
    )


def launch_training(project, script, seeds, *launch_options):
    """Launch a study whose only stage runs `script` with each of `seeds` as its argument."""
    study = f'name = "s"\nseeds = {seeds}\nstages.train.run = "python train.py {{seed}}"'
    project.write_files({"study.toml": study, "train.py": script})
    project.run_runner("launch", ".", *launch_options)


def test_plot_discloses_missing_seeds_deviations_proxies_and_curriculum_changes(walk_study):
    svg_text = render_svg_text(walk_study, "--metric", "REWARD", "--metric", MARKUP_NAME)
    for expected_text in (
        "base (n = 3)",
        f"{MARKUP_NAME} (n = 2 of 3)",
        "base seed 1: failed",
        "seed 2: missing",
        "a stand-in model",
        "(1) Curriculum, step 10: friction 0.05 → 0.02",
    ):
        assert expected_text in svg_text
    assert "(2)" not in svg_text
    assert "proxy" not in svg_text
    assert "force is a proxy metric." in build_spec(walk_study, metrics=["force"])["title"]["text"]


def test_line_is_median_band_is_range_and_line_is_dashed_after_seed_ends(walk_study):
    scenegraph = build_scenegraph(walk_study, "walk", conditions=["base"])
    [band] = find_marks(scenegraph, "area")
    dashed_line, solid_line = find_marks(scenegraph, "line")
    # At step 0 the band spans the values 0 to 4, which gives the scale.
    zero_pixel = band[0]["y"]
    pixels_per_unit = (band[0]["y2"] - zero_pixel) / 4
    rewards_by_step = []
    for step in range(40):
        seeds = (0, 1, 2) if step < 20 else (0, 2)
        rewards_by_step.append([step + seed**2 for seed in seeds])

    for items, channel, statistic in ((dashed_line, "y", statistics.median), (band, "y", min), (band, "y2", max)):
        values = [(item[channel] - zero_pixel) / pixels_per_unit for item in items]
        assert values == pytest.approx([statistic(rewards) for rewards in rewards_by_step], abs=1e-6)
    assert dashed_line[0]["strokeDash"]
    assert [item["defined"] for item in solid_line] == [True] * 20 + [False] * 20


def test_condition_has_same_color_in_every_plot(walk_study):
    def get_band_colors(**options):
        return [items[0]["fill"] for items in find_marks(build_scenegraph(walk_study, **options), "area")]

    [base_color] = get_band_colors(conditions=["base"])
    [ours_color] = get_band_colors(conditions=["ours"])
    assert base_color != ours_color
    assert sorted(get_band_colors()) == sorted([base_color, ours_color])


def test_suffix_selects_format_and_output_is_not_source_change(study):
    study.edit_file("train.py", '{"loss": 0.5}', '{"loss": [3, 2, 1]}')
    study.run_runner("launch", ".", "--seed", "0")
    for name, magic_bytes in (("a.PDF", b"%PDF"), ("b.png", b"\x89PNG")):
        study.run_ledger("plot", "reach", "-o", name)
        assert (study.root / name).read_bytes().startswith(magic_bytes)
    study.run_ledger("report", "-o", "report.html")
    study.run_runner("launch", ".", "--dry-run")


def test_downsampling_averages_every_point_into_one_bucket(project):
    rng = random.Random(0)
    steps = sorted(rng.sample(range(5_000_000, 5_100_000), 900))
    values = {step: rng.gauss(0, 1) for step in steps}
    record_runs(project, {"resumed": [(step, {"x": value}) for step, value in values.items()]})

    steps_by_bucket = defaultdict(list)
    for step in steps:
        bucket_index = (step - steps[0]) * 30 // (steps[-1] - steps[0] + 1)
        steps_by_bucket[bucket_index].append(step)
    rows = get_plotted_points(build_spec(project, runs=["resumed"], max_points=30))
    for row, bucket_steps in zip(rows, steps_by_bucket.values(), strict=True):
        assert row["value"] == pytest.approx(statistics.mean(values[step] for step in bucket_steps))
        assert row["step"] == round(statistics.mean(bucket_steps))


def test_downsampling_matches_sql_for_many_blocks_with_changing_keys(project):
    project.run_python(
        """
        import random, ledger
        rng = random.Random(0)
        with ledger.start("ragged") as run:
            for step in range(40_000):
                values = {f"m{index}": rng.random() for index in range(30) if rng.random() < 0.5}
                values["m0"] = step
                if step % 9000 == 0:
                    values["rare"] = step
                run.log(values, step)
        """
    )
    for name, bucket_expression, bucket_count in (("m0", "step // 2000", 20), ("rare", "step", 5)):
        rows = get_plotted_points(build_spec(project, runs=["ragged"], metrics=[name], max_points=20))
        query = f"select avg(value) from metrics where name = '{name}' group by {bucket_expression} order by 1"
        assert len(rows) == bucket_count
        assert [row["value"] for row in rows] == pytest.approx(project.query_column(query))


def test_seeds_with_different_steps_are_interpolated_but_not_extrapolated(project):
    script = """
        import sys, ledger
        with ledger.start() as run:
            for step in range(int(sys.argv[1]), 6, 2):
                run.log({"x": 10 * step}, step)
    """
    launch_training(project, script, [0, 1])
    values = [row["value"] for row in get_plotted_points(build_spec(project))]
    assert values == [0, 10, 20, 30, 40, None, None, 10, 20, 30, 40, 50]


def test_single_runs_are_not_pooled_and_show_divergence_corruption_and_unmarked_curricula(project):
    def build_points(final_loss):
        return [
            (step, {"loss": step if step < 50 else final_loss, "Curriculum/level": step // 3}) for step in range(60)
        ]

    record_runs(project, {"a": build_points(float("nan"))})
    record_runs(project, {"a": build_points(1.0), "b": build_points(2.0)})
    spec = build_spec(project, runs=["a"], metrics=["loss"])
    assert [row["value"] for row in get_plotted_points(spec) if row["step"] == 55] == [None, 1]
    assert spec["datasets"]["marks0"] == []
    assert "Too many changes to mark: Curriculum/level." in spec["title"]["text"]

    run_id = project.get_run_id("name = 'b'")
    flip_byte(next(project.store.glob(f"points/{run_id}.*")))
    svg_text = render_svg_text(project, "--run", "a", "--run", run_id[:6], "--metric", "loss")
    assert f"b {run_id[:8]} (n = 0 of 1)" in svg_text


def test_curriculum_changes_at_different_steps_share_one_mark(project):
    script = """
        import sys, ledger
        with ledger.start() as run:
            for step in range(30):
                run.log({"Curriculum/level": int(step >= int(sys.argv[1]))}, step)
    """
    launch_training(project, script, [10, 20, 99], "--jobs", "2")
    spec = build_spec(project)
    assert spec["datasets"]["marks0"] == [{"number": 1, "first": 10, "last": 20}]
    assert "(1) Curriculum, steps 10–20: level 0 → 1 (2 of 3 seeds)." in spec["title"]["text"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("-o a.jpg", "use .pdf or .svg or .png"),
        ("wlak -o a.pdf", "did you mean 'walk'?"),
        ("--metric rewrad -o a.pdf", "did you mean 'reward'?"),
        ("--condition our -o a.pdf", "did you mean 'ours'?"),
        ("--log -o a.pdf", "it has values of 0 or less"),
        ("walk --run x -o a.pdf", "--run cannot be combined with a study"),
        ("--run missing -o a.pdf", "there is no run 'missing'"),
    ],
)
def test_plot_rejects_bad_input_and_writes_nothing(walk_study, arguments, expected_message):
    assert expected_message in walk_study.run_ledger("plot", *arguments.split(), exit_code=2).stderr
    assert not list(walk_study.root.glob("a.*"))


def test_only_plot_and_report_require_plot_extra(walk_study):
    script = "import sys; sys.modules['vl_convert'] = None; from ledger.cli.main import main; main(sys.argv[1:])"
    walk_study.run("python", "-c", script, "--help")
    for arguments in (["plot", "-o", "a.pdf"], ["report", "-o", "a.html"]):
        stderr = walk_study.run("python", "-c", script, *arguments, exit_code=2).stderr
        assert "the `plot` extra\n  next: pip install 'vl-convert-python>=" in stderr
