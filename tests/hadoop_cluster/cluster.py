"""A real HDFS and YARN on this machine's loopback addresses, assembled from Maven Central's jars."""

import contextlib
import getpass
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
import zipfile
from pathlib import Path
from xml.etree import ElementTree

from tests.hadoop_cluster import configuration
from tests.hadoop_cluster.configuration import NODES
from tests.jars import fetch_jars

HERE = Path(__file__).parent
START_SECONDS = 240

NAMENODE = "org.apache.hadoop.hdfs.server.namenode.NameNode"
DATANODE = "org.apache.hadoop.hdfs.server.datanode.DataNode"
RESOURCEMANAGER = "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager"
NODEMANAGER = "org.apache.hadoop.yarn.server.nodemanager.NodeManager"


def hadoop_jars():
    """The folder of the jars that pom.xml names, and of LoopbackOnly's."""
    source = HERE / "LoopbackOnly.java"

    def build(folder):
        subprocess.run(["javac", configuration.EXPORT_ASM, "-d", folder, source], check=True, timeout=300)
        with zipfile.ZipFile(folder / "loopback-only.jar", "w") as jar:
            jar.writestr("META-INF/MANIFEST.MF", "Premain-Class: LoopbackOnly\n")
            for compiled in folder.glob("*.class"):
                jar.write(compiled, compiled.name)

    return fetch_jars(HERE / "pom.xml", source, build=build)


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.1)
    return result


class Cluster:
    """`home` is laid out as a Hadoop distribution is, with the daemons' data and logs beside it."""

    def __init__(self, home):
        self.home = Path(home).resolve()
        self.conf = self.home / "etc" / "hadoop"
        self.logs = self.home / "logs"

    @property
    def environment(self):
        """All that a client needs is `hadoop` on its path."""
        return {"PATH": f"{self.home / 'bin'}{os.pathsep}{os.environ['PATH']}"}

    def setting(self, name):
        for site in self.conf.glob("*-site.xml"):
            if value := ElementTree.parse(site).findtext(f"property[name='{name}']/value"):
                return value
        raise KeyError(name)

    def hadoop(self, *arguments):
        """Runs Hadoop's own client, and returns what it printed."""
        command = [self.home / "bin" / "hadoop", *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=300).stdout

    def yarn(self, resource):
        """Asks the ResourceManager's REST API, for example for `apps/ID`."""
        return self._get("yarn.resourcemanager.webapp.address", f"ws/v1/cluster/{resource}")

    def application(self, output):
        """The YARN application that a driver's output names, once it has ended and left no process."""
        name = re.search(r"application_\d+_\d+", output)[0]
        wait_until(lambda: self.yarn(f"apps/{name}")["app"]["finishedTime"], f"the end of {name}")
        wait_until(lambda: not self.processes(name), f"the end of {name}'s processes")
        return self.yarn(f"apps/{name}")["app"]

    def processes(self, application):
        """The command line of each process in the application's containers, by its id."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (folder := (process / "cwd").readlink()).is_relative_to(
                    self.home
                ) and application in folder.parts:
                    found[int(process.name)] = (process / "cmdline").read_text().split("\0")
        return found

    def is_up(self):
        try:
            hdfs = self._get(
                "dfs.namenode.http-address", "jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState"
            )
            datanodes = hdfs["beans"][0]["NumLiveDataNodes"]
            return datanodes == self.yarn("metrics")["clusterMetrics"]["activeNodes"] == len(NODES)
        except (OSError, LookupError):
            return False

    def start(self):
        jars = hadoop_jars()
        self._install(jars)
        try:
            daemons = self._start_daemons()

            def ready():
                for name, process in daemons.items():
                    if process.poll() is not None:
                        raise RuntimeError(
                            f"{name} ended:\n{(self.logs / f'{name}.log').read_text()[-3000:]}"
                        )
                return self.is_up()

            wait_until(ready, f"Hadoop's daemons (their logs are in {self.logs})", START_SECONDS)
            self._share_classes(jars)
            self.hadoop("fs", "-mkdir", "-p", "/tmp", f"/user/{getpass.getuser()}")
        except BaseException:
            self.stop()
            raise

    def stop(self):
        """Ends the daemons and then their containers, each a process group, and deletes the data."""
        containers = self.home.glob("data/*/local/nmPrivate/*/*/*.pid")
        for pid_files in (self.logs.glob("*.pid"), containers):
            for pid_file in pid_files:
                with contextlib.suppress(OSError, ValueError):
                    pid = int(pid_file.read_text())
                    # After a reboot the number may be someone else's.
                    if Path(f"/proc/{pid}/cwd").resolve().is_relative_to(self.home):
                        os.killpg(pid, signal.SIGKILL)
        shutil.rmtree(self.home, ignore_errors=True)

    def _get(self, address, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.setting(address)}/{path}", timeout=60) as response:
            return json.load(response)

    def _install(self, jars):
        tools = self.home / "share" / "hadoop" / "tools" / "lib"
        self.home.mkdir(mode=0o700)
        for folder in (self.conf, self.logs, self.home / "bin", tools):
            folder.mkdir(parents=True)
        shutil.copy(HERE / "hadoop", self.home / "bin")
        shutil.copy(next(jars.glob("hadoop-streaming-*.jar")), tools)
        for name, settings in configuration.site_files(self.home).items():
            configuration.write_xml(self.conf / name, settings)
        (self.conf / "log4j.properties").write_text(configuration.LOG4J)
        # With a hosts file of its own, Java asks no name server.
        (self.conf / "hosts").write_text(f"{configuration.MASTER} localhost {socket.gethostname()}\n")
        (self.conf / "classpath").write_text(f"{_classpath(jars)}:{self.conf}\n")
        options = [
            *configuration.LIGHT_JVM,
            f"-XX:SharedArchiveFile={jars / 'classes.jsa'}",
            configuration.EXPORT_ASM,
            f"-javaagent:{jars / 'loopback-only.jar'}",
            f"-Djdk.net.hosts.file={self.conf / 'hosts'}",
            f"-Dhadoop.home.dir={self.home}",
            f"-cp {_classpath(jars)}:{self.conf}",
        ]
        (self.conf / "java-options").write_text("\n".join(options))

    def _start_daemons(self):
        daemons = {"resourcemanager": self._spawn("resourcemanager", RESOURCEMANAGER)}
        self._spawn("format", NAMENODE, "-format").wait(START_SECONDS)
        daemons["namenode"] = self._spawn("namenode", NAMENODE)
        for host in NODES:
            own = self.conf / f"{host}.xml"
            configuration.write_xml(own, configuration.node_settings(self.home, host))
            for name, main in ((f"datanode-{host}", DATANODE), (f"nodemanager-{host}", NODEMANAGER)):
                daemons[name] = self._spawn(name, main, "-conf", own)
        return daemons

    def _spawn(self, name, *arguments):
        java = Path(shutil.which("java")).resolve()
        # Nothing of this environment reaches the containers, as on a cluster of other machines.
        environment = {
            "PATH": f"{java.parent}:/usr/bin:/bin",
            "JAVA_HOME": str(java.parent.parent),
            "HADOOP_OPTS": f"-XX:DumpLoadedClassList={self.logs / name}.classes",
        }
        with (self.logs / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [self.home / "bin" / "hadoop", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.home,
                env=environment,
                start_new_session=True,
            )
        (self.logs / f"{name}.pid").write_text(str(process.pid))
        return process

    def _share_classes(self, jars):
        """Archives the daemons' classes and MapReduce's, once, so that later JVMs map them ready parsed."""
        archive = jars / "classes.jsa"
        if archive.exists():
            return
        names = {
            line.split()[0]
            for listing in self.logs.glob("*.classes")
            for line in listing.read_text().splitlines()[:-1]
            if not line.startswith(("#", "@"))
        }
        for jar in jars.glob("hadoop-*.jar"):
            if any(part in jar.name for part in ("client-app", "client-co", "hdfs-client", "streaming")):
                with zipfile.ZipFile(jar) as entries:
                    names.update(name[:-6] for name in entries.namelist() if name.endswith(".class"))
        listing, partial = self.logs / "shared-classes", archive.with_suffix(f".{os.getpid()}")
        listing.write_text("\n".join(sorted(names)))
        options = [f"-XX:SharedClassListFile={listing}", f"-XX:SharedArchiveFile={partial}"]
        command = ["java", "-Xshare:dump", *options, "-cp", _classpath(jars)]
        subprocess.run(command, check=True, capture_output=True, timeout=START_SECONDS)
        partial.rename(archive)


def _classpath(jars):
    return ":".join(map(str, sorted(jars.glob("*.jar"))))
