"""Has protoc turn a registry's Protobuf schemas into descriptors."""

import binascii
import subprocess
import sys
from base64 import b64decode
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import google.type
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from .registry import Schema, UnreadableError

MAIN = "lagwise-schema.proto"
_PATIENCE_S = 60
# Serialisers import these without registering them.
_KNOWN_FOLDERS = Path(__file__).parent, Path(next(iter(google.type.__path__))).parents[1]


def compiled(schemas: dict[str, Schema]) -> list[FileDescriptorProto]:
    """Each file after those that it imports. A registry holds a schema as text, or as a descriptor in Base64."""
    with TemporaryDirectory(prefix="lagwise-") as temporary:
        folder, described = Path(temporary), FileDescriptorSet()
        (sources := folder / "sources").mkdir()
        for name, schema in schemas.items():
            if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts or "\\" in name or ":" in name:
                raise UnreadableError(f"its schema imports {name!r:.200}, which is not a relative path")
            try:
                described.file.add().ParseFromString(b64decode(schema.text, validate=True))
                described.file[-1].name = name
            except (binascii.Error, ValueError):
                del described.file[-1]
                (sources / name).parent.mkdir(parents=True, exist_ok=True)
                (sources / name).write_text(schema.text, "utf-8")
        (folder / "in").write_bytes(described.SerializeToString())
        # In a process of its own, since protoc prints its complaints and may crash on a strange schema.
        paths = [f"--proto_path={path}" for path in (sources, *_KNOWN_FOLDERS)]
        options = [
            f"--descriptor_set_in={folder / 'in'}",
            f"--descriptor_set_out={folder / 'out'}",
            "--include_imports",
        ]
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *paths, *options, MAIN]
        done = subprocess.run(command, capture_output=True, text=True, timeout=_PATIENCE_S, check=False)
        if done.returncode:
            raise UnreadableError(f"its Protobuf schema does not compile: {done.stderr.strip():.300}")
        return list(FileDescriptorSet.FromString((folder / "out").read_bytes()).file)
