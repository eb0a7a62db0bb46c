"""The test cluster's settings: loopback addresses, small JVMs and short heartbeats."""

import contextlib
import socket
from xml.etree import ElementTree

MASTER = "127.0.0.1"
# A node is a DataNode and a NodeManager on an address of their own, so that a block can be local or not.
NODES = ("127.0.0.2", "127.0.0.3")
NODE_MEMORY_MB = 3072

# These JVMs live for seconds on few cores: start-up is all that counts.
LIGHT_JVM = [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Xms48m",
    "-Xshare:auto",
    # Without Hadoop's native library, a NodeManager starts `chmod` for each file that it unpacks.
    "-Djdk.lang.Process.launchMechanism=vfork",
    "-Djava.net.preferIPv4Stack=true",
    *(
        f"--add-opens=java.base/{package}=ALL-UNNAMED"
        for package in ("java.lang", "java.lang.reflect", "java.io", "java.net", "java.nio", "java.util")
    ),
]
EXPORT_ASM = "--add-exports=java.base/jdk.internal.org.objectweb.asm=ALL-UNNAMED"

LOG4J = """\
log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{2}: %m%n
log4j.logger.org.apache.hadoop.util.NativeCodeLoader=ERROR
log4j.logger.org.apache.hadoop.hdfs.server.namenode.FSNamesystem.audit=WARN
"""


def free_addresses(host, names):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((host, 0))) for _ in names]
        return {name: f"{host}:{held.getsockname()[1]}" for name, held in zip(names, sockets, strict=True)}


def site_files(home):
    """The settings that every daemon and client shares, by file name."""
    hdfs = ["dfs.namenode.rpc-address", "dfs.namenode.http-address"]
    yarn = [
        f"yarn.resourcemanager.{service}address"
        for service in ("", "scheduler.", "resource-tracker.", "admin.", "webapp.")
    ]
    addresses = free_addresses(MASTER, hdfs + yarn)
    java_options = f"@{home}/etc/hadoop/java-options"
    return {
        "core-site.xml": {
            "fs.defaultFS": f"hdfs://{addresses['dfs.namenode.rpc-address']}",
            "hadoop.tmp.dir": home / "data",
            "ipc.client.connect.retry.interval": 200,
        },
        "hdfs-site.xml": {
            **{name: addresses[name] for name in hdfs},
            "dfs.replication": 1,
            "dfs.heartbeat.interval": 1,
            "dfs.namenode.fs-limits.min-block-size": 512,
            "dfs.namenode.edits.noeditlogchannelflush": "true",
            "dfs.namenode.redundancy.considerLoad": "false",
            "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 20,
            # Connections between loopback addresses all come from 127.0.0.1, so nodes go by their names.
            "dfs.client.use.datanode.hostname": "true",
            "dfs.datanode.use.datanode.hostname": "true",
            "dfs.namenode.datanode.registration.ip-hostname-check": "false",
        },
        "yarn-site.xml": {
            **{name: addresses[name] for name in yarn},
            "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 200,
            "yarn.scheduler.minimum-allocation-mb": 128,
            "yarn.scheduler.maximum-allocation-mb": NODE_MEMORY_MB,
            "yarn.nodemanager.resource.memory-mb": NODE_MEMORY_MB,
            "yarn.nodemanager.pmem-check-enabled": "true",
            # Otherwise the check is left to cgroups, even where none are set up, and nothing is killed.
            "yarn.nodemanager.resource.memory.enforced": "false",
            "yarn.nodemanager.vmem-check-enabled": "true",
            "yarn.nodemanager.container-monitor.interval-ms": 1000,
            "yarn.nodemanager.disk-health-checker.enable": "false",
            "yarn.nodemanager.aux-services": "mapreduce_shuffle",
        },
        "mapred-site.xml": {
            "mapreduce.framework.name": "yarn",
            "mapreduce.jobhistory.address": "",
            "mapreduce.client.submit.file.replication": 1,
            "mapreduce.client.progressmonitor.pollinterval": 250,
            "mapreduce.admin.map.child.java.opts": java_options,
            "yarn.app.mapreduce.am.admin-command-opts": java_options,
            "yarn.app.mapreduce.am.command-opts": (
                "-Xmx192m -XX:CompressedClassSpaceSize=64m -XX:ReservedCodeCacheSize=32m"
            ),
            "yarn.app.mapreduce.am.env": "MALLOC_ARENA_MAX=1",
            "yarn.app.mapreduce.am.resource.mb": 512,
            "yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms": 200,
        },
        "capacity-scheduler.xml": {
            "yarn.scheduler.capacity.maximum-am-resource-percent": 0.5,
            "yarn.scheduler.capacity.root.queues": "default,research",
            "yarn.scheduler.capacity.root.default.capacity": 50,
            "yarn.scheduler.capacity.root.default.user-limit-factor": 2,
            "yarn.scheduler.capacity.root.research.capacity": 50,
            "yarn.scheduler.capacity.root.research.user-limit-factor": 2,
        },
    }


def node_settings(home, host):
    """What one node's two daemons have to themselves."""
    folder = home / "data" / host
    return {
        "dfs.datanode.hostname": host,
        "dfs.datanode.data.dir": folder / "blocks",
        "yarn.nodemanager.hostname": host,
        "yarn.nodemanager.local-dirs": folder / "local",
        "yarn.nodemanager.log-dirs": home / "logs" / "containers",
        "mapreduce.shuffle.port": 0,
        **free_addresses(
            host,
            [
                *(f"dfs.datanode.{service}address" for service in ("", "http.", "ipc.")),
                *(f"yarn.nodemanager.{service}address" for service in ("", "localizer.", "webapp.")),
            ],
        ),
    }


def write_xml(path, settings):
    root = ElementTree.Element("configuration")
    for name, value in settings.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = str(value)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path)
