"""Names the Hadoop formats that terafit cannot read, so that none is mistaken for text or for a damaged file."""

import re

from terafit.learner.errors import DataError

HEAD_BYTES = 128
"""The count of a file's first bytes that identify its format and codec."""

_MAGIC = re.compile(
    rb"(?P<rcfile>RCF\x01|SEQ\x06.[\w.]*RCFile)|(?P<sequence>SEQ[\x01-\x06])|\x89LZO\x00", re.DOTALL
)
_FROM_HIVE = (
    "in Hive or Spark SQL, copy its table with CREATE TABLE copy STORED AS PARQUET AS SELECT * FROM original"
)
_REMEDIES = {
    "rcfile": f"is an RCFile, which terafit does not read: {_FROM_HIVE}",
    "sequence": "is a SequenceFile, which terafit does not read: if its values are lines of text, save them in "
    f"PySpark with sc.sequenceFile(path).values().saveAsTextFile(folder); or, {_FROM_HIVE}",
    "lzop": "is compressed with LZO, which terafit does not read: unpack it with lzop -d",
    "hadoop_lzo": "is compressed with LZO, which terafit does not read: unpack it with hadoop fs -text, "
    "on a cluster that has the codec",
}


def refuse_unsupported(uri: str, head: bytes) -> None:
    """Raises `DataError` if the file that starts with `head` is a SequenceFile, an RCFile or compressed with LZO."""
    if found := _MAGIC.match(head):
        raise DataError(f"{uri} {_REMEDIES[found.lastgroup or 'lzop']}")
    if uri.endswith(".lzo_deflate"):
        raise DataError(f"{uri} {_REMEDIES['hadoop_lzo']}")
