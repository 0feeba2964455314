"""A typical Spark ALS job from a log to lists. `benchmarks.beside_als` runs it as a subprocess."""

import json
import sys
import time

from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession
from pyspark.sql import functions as F


def main(log_path: str, output_directory: str, top_n: str, options_json: str) -> None:
    """Fit ALS and write its lists and factors. Print the Unix times at which scoring starts and ends, as JSON."""
    builder = SparkSession.builder.master("local[*]").config("spark.driver.memory", "4g")
    spark = builder.config("spark.ui.enabled", "false").config("spark.driver.host", "127.0.0.1").getOrCreate()
    core_count = spark.sparkContext.defaultParallelism
    spark.conf.set("spark.sql.shuffle.partitions", core_count)
    id_columns = (F.col(f"{name}_id").cast("int").alias(name) for name in ("user", "item"))
    pairs = spark.read.parquet(log_path).select(*id_columns, F.lit(1.0).alias("rating"))
    options = json.loads(options_json)
    model = ALS(implicitPrefs=True, numUserBlocks=core_count, numItemBlocks=core_count, seed=0, **options).fit(
        pairs
    )
    scoring_start = time.time()
    model.recommendForAllUsers(int(top_n)).write.parquet(f"{output_directory}/lists")
    print(json.dumps({"scoring_start": scoring_start, "scoring_end": time.time()}))
    # These lists include seen items, so the recall is computed from the factors, outside the timed part.
    model.userFactors.write.parquet(f"{output_directory}/users")
    model.itemFactors.write.parquet(f"{output_directory}/items")


if __name__ == "__main__":
    main(*sys.argv[1:])
