"""The steps of a precipitation site, and the settings that each depends on."""

from typing import TYPE_CHECKING, Any

from atmos_dagster.config.base import Operations
from atmos_dagster.pipeline import Step

if TYPE_CHECKING:
    from atmos_dagster.precip.site import SitePipeline

SCIENCE = ("sources", "learn", "precip")
SOURCE_CHECKS = ("truth_possible", "truth_steady", "truth_moving", "truth_dry_days", "fields_possible")
FAMILIES = {
    "mlp": ("Multilayer perceptrons, with a search over their structure.", "jax"),
    "regional": ("One network for the site and all the stations that report rain, if there are such.", "jax"),
    "rbf": ("Radial basis function networks, with a search over basis, width, centres and size.", "jax"),
    "forest": ("A random forest for each lead.", "scikitlearn"),
    "knn": ("The outcomes of the most similar past cases.", "scikitlearn"),
    "logistic": ("Logistic regression for occurrence, ridge regression for amount.", "scikitlearn"),
    "climatology": ("Reference: the training years' frequency for the month.", "python"),
    "persistence": ("Reference: the last window that ended before the analysis.", "python"),
}


def data_steps(pipeline: "SitePipeline") -> list[Step]:
    site = pipeline.site

    def check(name: str, of: str, description: str, *settings: str, blocking: bool = True) -> Step:
        task = f"precip.{'agreement' if of == 'features' else 'checks'}:{name}"
        blocking &= name not in site.warn_only
        return Step(name, description, task, SCIENCE, (of,), lambda: site.pick(*settings), checks=of, blocking=blocking)

    def timing() -> list[Any]:
        survey = pipeline.survey
        clock = site.pick("day_ends", "timezone", "method")
        return [survey.window_hours, survey.lead_hours, survey.step_hours, clock, site.learns_gfs_fields_only]

    return [
        Step(
            "truth",
            "The precipitation that fell, as records with a start and an end in UTC.",
            "precip.ingest:truth",
            ("sources", "precip"),
            settings=lambda _: pipeline.truth_settings,
            kinds=("parquet",),
            partitioned=True,
        ),
        check("truth_gaps", "truth", "Reports the periods with no known amount.", blocking=False),
        check("truth_possible", "truth", "No amount is negative or far above the world record.", "truth"),
        check("truth_steady", "truth", "Amounts keep their size, as they would not if the unit changed.", "truth"),
        check("truth_moving", "truth", "The gauge is not stuck at one value.", "truth"),
        check("truth_dry_days", "truth", "Dry periods are recorded, and not only the rain.", "truth"),
        Step(
            "fields",
            "The atmosphere around the site: a row for each analysis, a column for each field and place.",
            "precip.ingest:fields",
            ("sources", "precip"),
            settings=pipeline.fields_settings,
            kinds=("parquet",),
            partitioned=True,
            overlaps=not site.downloads_fields,  # a paced download could hold up Ctrl-C for minutes
        ),
        check("fields_gaps", "fields", "Reports the missing analyses.", blocking=False),
        check("fields_possible", "fields", "Every recognised field is within its physical range."),
        Step(
            "features",
            "Fields joined by time stamp to the amount that fell at each lead.",
            "precip.features:build",
            SCIENCE,
            needs=("truth", "fields", *SOURCE_CHECKS),
            settings=timing,
            kinds=("duckdb",),
        ),
        check("in_step", "features", "The rain is not a day out of step with the weather."),
        check("true_resolution", "features", "No field is repeated or interpolated from a longer step."),
        check("no_leak", "features", "No predictor equals the amount to be forecast."),
        Step(
            "inputs",
            "The fields as the models see them, scaled and reduced by the training years alone.",
            "precip.cases:encode",
            SCIENCE,
            needs=("features", "in_step", "true_resolution", "no_leak"),
            settings=lambda: [site.pick("test_from", "recipe", "latitude", "longitude"), "regional" in site.models],
            kinds=("numpy",),
        ),
        check("enough_cases", "inputs", "Both periods hold enough wet and dry cases.", "threshold_mm", "folds"),
    ]


def model_steps(pipeline: "SitePipeline") -> list[Step]:
    site, steps = pipeline.site, []

    def add(name: str, description: str, task: str, kind: str, needs: tuple[str, ...], *settings: str) -> None:
        keys = ("threshold_mm", "folds", "recipe", *settings)
        needs = ("inputs", "enough_cases", *needs)
        steps.append(Step(name, description, f"precip.{task}", SCIENCE, needs, lambda: site.pick(*keys), (kind,)))

    searched = ("experiments",) if site.recipe == "paper" and "mlp" in site.models else ()
    if searched:
        add(
            "experiments", "The paper's searches over the MLP's structure.", "experiments:run", "jax", (), "mlp", "seed"
        )
    needs = {"mlp": searched, "regional": ("features",)}
    settings = {"regional": ("seed",)} | {name: (name, "seed") for name in ("mlp", "rbf", "forest")}
    for name in (*site.models, *pipeline.references):
        description, kind = FAMILIES[name]
        add(name, description, f"training:{name}", kind, needs.get(name, ()), *settings.get(name, ()))
    if "blend" in pipeline.model_names:
        add("blend", "The learned models, weighted on validation data.", "training:blend", "numpy", site.models)
    description = "Champions, chosen on validation data, and every model's scores on the test period."
    add("evaluation", description, "evaluation:evaluate", "pandas", pipeline.model_names, "heavy_mm")
    report = Step(
        "report",
        "The verification report: one self-contained page.",
        "report.precip:write",
        (*SCIENCE, "report"),
        needs=("evaluation", "truth_gaps", "fields_gaps", *searched),
        settings=lambda: [site.pick("predictors", "truth", "warn_only"), pipeline.survey.timezone],
        kinds=("html",),
    )
    return [*steps, report]


def operational_steps(pipeline: "SitePipeline", operations: Operations) -> list[Step]:
    site = pipeline.site
    refit = Step(
        "operational",
        "The champions refitted on all but the newest cases: the model that would forecast.",
        "precip.operational:refit",
        SCIENCE,
        needs=("features", "evaluation"),
        settings=lambda: operations.holdout_days,
        kinds=("jax",),
    )
    register = Step(
        "registry",
        "An immutable version of the model. It becomes the champion only if it is no worse on the newest cases.",
        "precip.promotion:register",
        SCIENCE,
        needs=("features", "evaluation", "operational"),
        settings=lambda: [site.pick("forecast_from"), operations.pick("correction_samples", "keep_versions")],
    )
    return [] if site.forecast_from == "none" else [refit, register]
