"""moto's Glue on loopback, with the check of a table's version that Amazon's makes at a commit. Argument: a port."""

import sys
from threading import Lock

from moto.glue.exceptions import GlueClientError
from moto.glue.responses import GlueResponse
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import run_simple

_lock, _update = Lock(), GlueResponse.update_table


def _update_if_unchanged(self):
    with _lock:
        table = self.glue_backend.get_table(self._get_param("DatabaseName"), self._get_param("TableInput")["Name"])
        if self._get_param("VersionId") != table.as_dict()["VersionId"]:
            raise GlueClientError("ConcurrentModificationException", "The table has another version.")
        return _update(self)


if __name__ == "__main__":
    GlueResponse.update_table = _update_if_unchanged
    run_simple("127.0.0.1", int(sys.argv[1]), create_backend_app("glue"), threaded=True)
