import anyio
import pytest

from roster._base.tasks import task_group
from tests.actors.cast import Boom, explode

pytestmark = pytest.mark.anyio


async def test_a_task_group_gives_a_lone_error_as_itself_and_several_as_a_group():
    with pytest.raises(Boom):
        async with task_group() as tasks:
            tasks.start_soon(explode, None)
            await anyio.sleep_forever()
    own = ExceptionGroup("the body's own", [Boom()])
    with pytest.raises(ExceptionGroup) as caught:
        async with task_group():
            raise own
    assert caught.value.message == own.message
    with pytest.raises(ExceptionGroup) as caught:
        async with task_group() as tasks:
            tasks.start_soon(explode, None)
            raise KeyError
    assert {type(error) for error in caught.value.exceptions} == {Boom, KeyError}


async def test_a_lone_error_is_not_wrapped_with_an_outer_cancellation():
    with pytest.raises(Boom), anyio.CancelScope() as scope:
        async with task_group() as tasks:
            tasks.start_soon(anyio.sleep_forever)
            scope.cancel()
            raise Boom
