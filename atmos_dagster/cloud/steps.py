"""The steps of a cloud top retrieval, and the settings that each depends on."""

from typing import TYPE_CHECKING, Any

from atmos_dagster.pipeline import Step

if TYPE_CHECKING:
    from atmos_dagster.cloud.pipeline import CloudPipeline

SCIENCE = ("sources", "learn", "cloud")
FAMILIES = {
    "mlp": ("A quantile network: the median and a 90% interval.", "jax"),
    "forest": ("A random forest.", "scikitlearn"),
    "boosting": ("Gradient-boosted trees for the median.", "scikitlearn"),
}
PAPER_FAMILIES = {
    "forest": ("The paper's forests: a grid search, then each way of sampling.", "scikitlearn"),
    "mlp": ("The paper's networks: a grid search, then each sampling and response.", "jax"),
}
BLENDED = ("mlp", "boosting")


def all_steps(pipeline: "CloudPipeline") -> list[Step]:
    steps = []

    def add(name: str, task: str, needs: tuple[str, ...], description: str, *keys: str, **options: Any) -> None:
        options = {"code": SCIENCE, "settings": lambda: pipeline.settings.pick("recipe", *keys), **options}
        steps.append(Step(name, description, task, needs=needs, **options))

    text = "Imager pixels with the lidar's cloud top, a table for each input file."
    add("matchups", "cloud.matchups:read", (), text, settings=pipeline.source_settings, partitioned=True)
    text = "Every input file can be read. Any other is left out."
    faults = {"checks": "matchups", "settings": lambda: pipeline.unreadable_swaths}
    add("readable_files", "cloud.checks:readable_files", ("matchups",), text, **faults)
    text = "Predictors and truth of the complete rows, split into training and test."
    add("features", "cloud.table:build", ("matchups",), text, "test_groups", "seed", kinds=("duckdb",))
    text = "The truth is a pressure in hPa, and both sides of the split have enough of it."
    add("usable_truth", "cloud.checks:usable_truth", ("features",), text, checks="features", blocking=True)
    text = "No predictor looks like the output of another cloud retrieval."
    add("independent_predictors", "cloud.checks:independent_predictors", ("features",), text, checks="features")

    ready, keys = ("features", "usable_truth"), ("seed", "paper") if pipeline.is_paper else ("seed",)
    text = "Recursive feature elimination with random forests."
    add("elimination", "cloud.selection:run", ready, text, *keys, kinds=("scikitlearn",))
    if pipeline.is_paper:
        for name, (text, kind) in PAPER_FAMILIES.items():
            add(name, f"cloud.paper:{name}", (*ready, "elimination"), text, *keys, kinds=(kind,))
    else:
        for name, (text, kind) in FAMILIES.items():
            add(name, f"cloud.training:{name}", ready, text, *keys, kinds=(kind,))
        add("blend", "cloud.training:blend", BLENDED, "The mean of the network and the boosted trees.")
        text = "Cloudy or clear, learned from the matchups."
        add("cloud_mask", "cloud.training:cloud_mask", ready, text, *keys, kinds=("jax",))

    scored = ("matchups", *pipeline.model_steps, *(() if pipeline.is_paper else ("cloud_mask",)))
    text = "The champion, chosen on validation data, and every model's scores on the test rows."
    add("evaluation", "cloud.evaluation:evaluate", scored, text, "instrument", kinds=("pandas",))
    needs, text = ("evaluation", "elimination", "independent_predictors", "readable_files"), "The verification report."
    add("report", "report.cloud:write", needs, text, code=(*SCIENCE, "report"), kinds=("html",))
    if not pipeline.is_paper:
        text = "An immutable version of the model. It becomes the champion only if it is no worse on unseen rows."
        add("registry", "cloud.promotion:register", ("features", "evaluation"), text)
    if pipeline.settings.retrieve:
        text = "Cloud top pressure and height for the files named by `retrieve`."
        add("retrievals", "cloud.retrieve:step", (), text, settings=pipeline.retrieval_settings, after=("registry",))
    return steps
