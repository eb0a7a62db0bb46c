"""Tree libraries as programs: `python tree_peers.py TOOL JOB DATA MODEL [PREDICTIONS]` trains, or predicts.

`JOB` is JSON. Files are read with polars, the quickest reader, and nothing is imported that is not needed.
Each program prints how long its library call took.
"""

import json
import math
import os
import pickle
import sys
import time
from contextlib import contextmanager
from pathlib import Path

CORES = len(os.sched_getaffinity(0))


@contextmanager
def _timed():
    print(f"the data is loaded at {time.time()}", flush=True)
    started = time.perf_counter()
    yield
    print(f"fitted in {time.perf_counter() - started} s")


def _frame(path):
    import polars

    return (
        polars.read_csv(path, infer_schema_length=10_000)
        if path.endswith("csv")
        else polars.read_parquet(path)
    )


def _matrix(job, data, model, training):
    """Returns float32 rows with categories as codes, the labels, and whether each column is a category."""
    import polars

    frame, label, saved = _frame(data), job["label"], Path(f"{model}.codes")
    if training:
        coded = [name for name, kind in frame.schema.items() if kind == polars.String or name in job["codes"]]
        names = {*coded, *[label] * bool(job["classes"])}
        saved.write_text(
            json.dumps({name: frame[name].drop_nulls().unique().sort().to_list() for name in names})
        )
    codes = json.loads(saved.read_text())
    frame = frame.with_columns(
        polars.col(name).replace_strict(known, range(len(known)), default=None)
        for name, known in codes.items()
    )
    rows = frame.drop(label).cast(polars.Float32)
    return rows.to_numpy(order="c"), frame[label].to_numpy(), [name in codes for name in rows.columns]


def _write(predictions, path):
    import polars

    polars.DataFrame(predictions.reshape(len(predictions), -1), orient="row").write_parquet(path)


def _without_extras():
    """Keeps the boosters from importing pandas and scikit-learn, which would take a second."""
    sys.modules.update(dict.fromkeys(["sklearn", "pandas", "matplotlib"]))


def lightgbm(job, data, model, output=None):
    _without_extras()
    import lightgbm

    rows, labels, coded = _matrix(job, data, model, not output)
    if output:
        booster = lightgbm.Booster(model_file=model)
        with _timed():
            predictions = booster.predict(rows, num_threads=CORES)
        return _write(predictions, output)
    settings = {
        "objective": {0: "regression", 2: "binary"}.get(job["classes"], "multiclass"),
        "num_class": job["classes"] if job["classes"] > 2 else 1,
        "max_depth": job["depth"],
        "num_leaves": 2 ** job["depth"],
        "learning_rate": 0.1,
        "max_bin": 255,
        "lambda_l2": 1,
        "min_sum_hessian_in_leaf": 1,
        "min_data_in_leaf": 1,
        "num_threads": CORES,
        "verbose": -1,
    }
    categories = [index for index, is_coded in enumerate(coded) if is_coded]
    with _timed():
        booster = lightgbm.train(
            settings, lightgbm.Dataset(rows, labels, categorical_feature=categories), job["trees"]
        )
    return booster.save_model(model)


def xgboost(job, data, model, output=None):
    _without_extras()
    import xgboost

    rows, labels, coded = _matrix(job, data, model, not output)
    if output:
        booster = xgboost.Booster({"nthread": CORES}, model_file=f"{model}.ubj")
        with _timed():
            predictions = booster.inplace_predict(rows)
        return _write(predictions, output)
    settings = {
        "objective": {0: "reg:squarederror", 2: "binary:logistic"}.get(job["classes"], "multi:softprob"),
        "tree_method": "hist",
        "max_depth": job["depth"],
        "eta": 0.1,
        "max_bin": 256,
        "lambda": 1,
        "min_child_weight": 1,
        "nthread": CORES,
    } | ({"num_class": job["classes"]} if job["classes"] > 2 else {})
    kinds = ["c" if is_coded else "q" for is_coded in coded]
    with _timed():
        table = xgboost.QuantileDMatrix(
            rows, labels, feature_types=kinds, enable_categorical=True, nthread=CORES
        )
        booster = xgboost.train(settings, table, job["trees"])
    return booster.save_model(f"{model}.ubj")


def scikit_learn(job, data, model, output=None):
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    rows, labels, _ = _matrix(job | {"codes": []}, data, model, not output)
    if output:
        forest = pickle.loads(Path(model).read_bytes())
        with _timed():
            predictions = forest.predict_proba(rows) if job["classes"] else forest.predict(rows)
        return _write(predictions, output)
    kind = RandomForestClassifier if job["classes"] else RandomForestRegressor
    with _timed():
        forest = kind(job["trees"], max_depth=job["depth"], n_jobs=CORES, random_state=0).fit(rows, labels)
    return Path(model).write_bytes(pickle.dumps(forest, 5))


def spark(job, data, model, output=None):
    from pyspark.ml import Pipeline, PipelineModel, classification, feature, functions, regression
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.memory": "12g",
        "spark.driver.maxResultSize": "0",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.local.dir": str(Path(model).parent),
        "spark.ui.enabled": "false",
    }
    session = SparkSession.builder.master(f"local[{CORES}]").config(map=settings).getOrCreate()
    reader, label, classes = session.read, job["label"], job["classes"]
    frame = reader.csv(data, header=True, inferSchema=True) if data.endswith("csv") else reader.parquet(data)
    frame = frame.fillna(-1).fillna("")  # MLlib takes no empty cells.
    if output:
        found = PipelineModel.load(f"{model}.spark").transform(frame)
        if classes:
            probabilities = functions.vector_to_array("probability")
            columns = [probabilities[index].alias(f"p{index}") for index in range(classes)]
        return found.select(columns if classes else ["prediction"]).write.mode("overwrite").parquet(output)
    coded = [name for name, kind in frame.dtypes if kind == "string" or name in job["codes"]]
    bins = max([255, *(frame.select(name).distinct().count() for name in job["codes"])])
    coded += [label] * (classes > 0 and label not in coded)
    names = {name: f"{name}_code" if name in coded else name for name in frame.columns}
    kind = classification.RandomForestClassifier if classes else regression.RandomForestRegressor
    stages = [
        feature.StringIndexer(
            inputCols=coded, outputCols=[names[n] for n in coded], stringOrderType="alphabetAsc"
        ),
        feature.VectorAssembler(
            inputCols=[names[n] for n in frame.columns if n != label], outputCol="features"
        ),
        kind(
            labelCol=names[label],
            numTrees=job["trees"],
            maxDepth=job["depth"],
            maxBins=bins,
            featureSubsetStrategy=str(math.isqrt(len(names) - 1))
            if classes
            else "all",  # Its "sqrt" rounds up.
            maxMemoryInMB=2048,
            seed=0,
        ),
    ]
    return Pipeline(stages=stages[not coded :]).fit(frame).write().overwrite().save(f"{model}.spark")


def terafit(job, data, model, output=None):
    """Runs terafit's estimator on the peers' matrix, or on a data frame if the peers are told which columns are
    categories.
    """
    import terafit

    coded = job["codes"] if job["family"] == "boosting" else []
    rows, labels, categorical = _matrix(job | {"codes": coded}, data, model, not output)
    if job["family"] == "boosting" and any(categorical):
        rows = _frame(data).drop(job["label"])
    kind = getattr(terafit, job["family"].title() + ("Classifier" if job["classes"] else "Regressor"))
    if output:
        estimator = pickle.loads(Path(model).read_bytes())
        with _timed():
            predictions = estimator.predict_proba(rows) if job["classes"] else estimator.predict(rows)
        return _write(predictions, output)
    as_the_peers = {"min_leaf": 1, "l2": 1} if job["family"] == "boosting" else {}
    estimator = kind(trees=job["trees"], depth=job["depth"], categorical=coded or None, **as_the_peers)
    with _timed():
        estimator.fit(rows, labels)
    return Path(model).write_bytes(pickle.dumps(estimator))


if __name__ == "__main__":
    tool, job, *paths = sys.argv[1:]
    globals()[tool](json.loads(job), *paths)
