"""The survivor matrix: however a supervised server is lost, nothing in scope is left."""

import functools
import itertools

import pytest

from hermes_procid import supervised
from support.kernels import RESTRICTIONS
from support.matrix import CAUSES, SHAPES, run_cell

pytestmark = pytest.mark.isolated


def supervisor(scope):
    return functools.partial(supervised, grace=0.05, linger=0, scope=scope)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("cause", CAUSES)
@pytest.mark.parametrize("scope", ["tree", "group"])
def test_cell(scope, cause, shape):
    spared = ("server/detached",) if (scope, shape) == ("group", "setsid") else ()
    outcome = run_cell(supervisor(scope), cause, shape, spared=spared)
    # What is spared keeps stdout open.
    assert (outcome.survivors, outcome.eof) == (list(spared), not spared)


@pytest.mark.parametrize(("cause", "shape"), list(zip(CAUSES, itertools.cycle(reversed(SHAPES)))))
@pytest.mark.parametrize("restriction", RESTRICTIONS)
@pytest.mark.linux("pidfds and `children` files")
def test_every_cause_and_every_shape_on_a_kernel_that_offers_less(restriction, cause, shape):
    RESTRICTIONS[restriction]()
    outcome = run_cell(supervisor("tree"), cause, shape)
    assert (outcome.survivors, outcome.eof) == ([], True)


def test_the_matrix_sees_survivors_where_there_is_no_supervisor():
    outcome = run_cell(list, "command_exits", "double_fork", settle=0.1)
    assert "server/orphan" in outcome.survivors and not outcome.eof
