"""Arrays in and out, a call's options, and the operations on variables."""

import array
import gc
import resource
import threading

import numpy as np
import pytest
import tutti as tt
from numpy.testing import assert_allclose, assert_equal

XS = np.arange(24, dtype=np.float32).reshape(8, 3)


@pytest.fixture
def identity(team):
    x = tt.input("x", np.float32, (tt.rows, 3))
    return team.function([x], x + 0)


class OnlyDLPack:
    def __init__(self, value):
        self.__dlpack__, self.__dlpack_device__ = value.__dlpack__, value.__dlpack_device__


def test_any_layout_gives_the_same_answer(identity):
    frozen = XS.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + XS.tobytes(), np.float32, offset=1).reshape(8, 3)
    for value in [
        np.asfortranarray(XS),
        np.repeat(XS, 2, 1)[:, ::2],
        XS[::-1].copy()[::-1],
        frozen,
        XS.astype(">f4"),
        unaligned,
        XS.tolist(),
        OnlyDLPack(XS),
        memoryview(XS),
        OnlyDLPack(np.asfortranarray(XS)),
    ]:
        assert_equal(identity(value), XS)
        assert_equal(identity(value, batch=[5, 0, 5]), XS[[5, 0, 5]])
    assert_equal(identity(np.broadcast_to(XS[0], (4, 3))), [XS[0]] * 4)
    assert identity(XS[:0]).shape == (0, 3)


@pytest.mark.parametrize(
    "batch",
    [
        slice(2, 99),
        slice(-3, None),
        slice(None, None, -2),
        slice(5, 2),
        range(1, 4),
        np.int32([7, 1]),
        np.uint16([3]),
        XS[:, 0] > 7,
        [],
    ],
)
def test_a_batch_picks_what_numpy_would(identity, batch):
    for value in (XS, np.asfortranarray(XS)):
        assert_equal(identity(value, batch=batch), XS[batch])


def test_numbers_take_the_inputs_dtype(team):
    rate, count = tt.input("rate", np.float32), tt.input("count", np.uint8, ("n",))
    f = team.function([rate, count], [rate, count])
    for number in (2, 2.0, np.float64(2), np.int8(2)):
        got = f(number, array.array("B", [1, 2]))
        assert [each.dtype for each in got] == [np.float32, np.uint8] and got[0] == 2
    with pytest.raises(tt.Error, match="300 does not fit in uint8"):
        f(1, [300])


@pytest.mark.parametrize(
    "arguments, options, message",
    [
        ((XS.astype(np.float64),), {}, r"'x' \(f32.*got f64.*astype"),
        ((XS.astype(np.longdouble),), {}, r"astype\(np.float32\)"),
        ((), {}, "0 arguments"),
        ((XS, XS), {}, "2 arguments"),
        ((None,), {}, "expected an array"),
        (([[1, 2, 3], [4]],), {}, "cannot read this list"),
        ((XS,), {"batch": [8]}, "8"),
        ((np.asfortranarray(XS),), {"batch": [-1]}, "negative|-1"),
        ((XS,), {"batch": 3}, "a slice"),
        ((XS,), {"batch": [0.5]}, "a slice"),
        ((XS,), {"batch": [True]}, "mask of 1"),
        ((np.ma.masked_less(XS, 3),), {}, "mask"),
    ],
)
def test_a_bad_argument_names_the_fix(identity, arguments, options, message):
    with pytest.raises(tt.Error, match=message):
        identity(*arguments, **options)


def test_results_take_the_form_of_the_outputs(team):
    x = tt.input("x", np.float32, (tt.rows, 3))
    f = team.function([x], {"sum": x.sum(), "top": (x.max(), "max")})
    assert f(XS) == {"sum": 276, "top": 23} and f(XS, outputs=["top"]) == {"top": 23}
    assert team.function([x], [x.sum()]).solo(XS) == (276,)
    assert team.function([x], (x.max(), "max"))(XS, slices=2) == 23
    assert f.finished_calls == 2


def test_shared_memory_is_read_in_place_and_outlives_its_team():
    with tt.fork(2) as team:
        data = team.data(np.float32, (8, 3))
        x = tt.input("x", np.float32, (tt.rows, 3))
        f = team.function([x], x.sum(0))
        data[:] = XS
        result = f(data[2:5])
        assert not result.flags.owndata and result.flags.writeable
    with pytest.raises(tt.Error, match="closed"):
        f(data)
    del team, f
    gc.collect()
    assert_equal((data, result), (XS, XS[2:5].sum(0)))


def test_a_memmap_is_not_loaded_whole_whatever_its_strides(team, tmp_path):
    table = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(1 << 24, 1024))  # 64 GiB
    table[7_000_000] = 1
    x, y = tt.input("x", np.float32, (tt.rows, "n")), tt.input("y", np.float32, (tt.rows,))
    f = team.function([x, y], x.sum() + y.sum())
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert f(table[:, :-1], table[:, -1], batch=[7_000_000, 3]) == 1024
    assert f(table, table[:, 0], batch=slice(6_999_999, 7_000_003)) == 1025
    assert tt.nn.Batches([table[:, 1:]], 1 << 20).per_epoch == 16
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 512 << 10


def test_a_mapped_file_that_shrank_is_refused(identity, tmp_path):
    tt.save_npy(tmp_path / "x.npy", np.ones((9999, 3), np.float32))
    mapped = tt.map_npy(tmp_path / "x.npy")
    assert identity(mapped[5:9]).sum() == 12
    (tmp_path / "x.npy").write_bytes(b"")
    with pytest.raises(tt.Error, match="shrunk"):
        identity(mapped[5:9])


def test_collectives(team):
    v, w = tt.shared("v", XS[:1], ("n", 3)), tt.shared("w", 0.0)
    team.scatter(v, XS, batch=slice(6))
    assert team.shapes(v) == [(2, 3)] * 3
    assert_equal(team.gather(v), XS[:6].reshape(3, 2, 3))
    team.all_to_all(v, [[0, 2, 0], [0, 0, 2], [2, 0, 0]])
    assert_equal(team.get([v], 0), [XS[4:6]])
    team.all_gather([v])
    assert_equal(team.get(v, 2), XS[[4, 5, 0, 1, 2, 3]])
    team.broadcast([v, w], [XS, 2])
    team.set(w, 5, rank=1)
    assert team.reduce(w, "sum") == 9 and team.gather([w])[0].tolist() == [9, 5, 2]
    team.all_reduce(w, "min")
    team.view(w)[...] += 1
    assert team.get(w, 2) == 3


def test_updates_givens_and_local_batches(team):
    x, go = tt.input("x", np.float32, (tt.rows, 3)), tt.input("go", bool)
    held, total = tt.shared("held", XS[:6], (tt.rows, 3)), tt.shared("total", 0.0)
    f = team.function(
        [go], updates=[tt.Update(total, x.sum(), "worker")], givens={x: held}, update_if=go
    )
    f(True, local_batch=[[0], [1], slice(2)])
    f(False, local_batch=slice(1))
    assert_allclose(team.gather(total), [XS[0].sum(), XS[3].sum(), XS[4:6].sum()])
    team.function(updates={total: 7})()
    assert_equal(team.gather(total), [7] * 3)


def test_a_call_releases_the_gil_and_another_thread_can_cancel_it(team):
    token, count = tt.CancelToken(), tt.shared("count", 0)
    (last,), _ = tt.scan(
        lambda carries, _: ([tt.tanh(carries[0] @ carries[0])], []),
        [tt.uniform((256, 256))],
        length=10**9,
    )
    timer = threading.Timer(0.2, token.cancel)
    timer.start()
    with pytest.raises(tt.Cancelled):
        team.function(outputs=last, updates={count: count + 1})(cancel=token)
    assert team.get(count) == 0


def test_files(tmp_path):
    tt.save_npz(tmp_path / "a.npz", {"x": XS.T, "y": [1, 2]})
    assert_equal(dict(np.load(tmp_path / "a.npz")), {"x": XS.T, "y": [1, 2]})
    assert list(tt.load_npz(tmp_path / "a.npz", lambda name: name == "y")) == ["y"]
    tt.save_safetensors(str(tmp_path / "a.safetensors"), {"x": XS})
    assert_equal(tt.load_weights(tmp_path / "a.safetensors"), {"x": XS})
    with tt.FileReservation(tmp_path / "out"), pytest.raises(tt.Error):
        tt.FileReservation(tmp_path / "out")
    with pytest.raises(tt.Error, match="nothing"):
        tt.load_npy(tmp_path / "nothing\udcff.npy")
