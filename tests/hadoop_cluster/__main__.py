"""`python -m tests.hadoop_cluster up|down|env`: a test cluster that stays, for trying things by hand."""

import argparse
import shlex
import sys

from tests.hadoop_cluster.cluster import Cluster
from tests.jars import CACHE, missing_tools

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("action", choices=["up", "down", "env"])
action = parser.parse_args().action
cluster = Cluster(CACHE / "cluster")

if action == "up":
    if missing := missing_tools():
        sys.exit(f"The test cluster needs Java 17 and Maven; not found: {', '.join(missing)}")
    if not cluster.is_up():
        cluster.stop()
        cluster.start()
    print(f"HDFS  http://{cluster.setting('dfs.namenode.http-address')}")
    print(f"YARN  http://{cluster.setting('yarn.resourcemanager.webapp.address')}")
    print(f"Logs  {cluster.logs}")
    print('To use it in this shell:  eval "$(make hadoop-env)"')
elif action == "down":
    cluster.stop()
elif cluster.is_up():
    print(f'export PATH={shlex.quote(str(cluster.home / "bin"))}:"$PATH"')
else:
    sys.exit("The test cluster is not running: make hadoop-up")
