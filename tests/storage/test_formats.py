import shutil

import numpy as np
import pytest

import conjugated
from conjugated.storage.journal import FORMAT_VERSION
from tests.harness import counts
from tests.models.test_laws import flat
from tests.storage.every_kind import FIXTURES, NOW, feed


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_folder_of_each_format_opens_whole(client, tmp_path, version):
    feed(client)
    with conjugated.embedded(shutil.copytree(FIXTURES / f"format-{version}", tmp_path / "data")) as stored:
        assert counts(stored) == counts(client)
        for name in counts(client).keys() - {"empty"}:
            old, new = (each.query(name, at=NOW).posterior.params for each in (stored, client))
            np.testing.assert_allclose(flat(old), flat(new), rtol=1e-12, err_msg=name)
        assert stored.query("categorical.all").mle['é"\\\n'] == 0.1
