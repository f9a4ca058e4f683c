"""The Python module with tensors on a GPU, which is the emulator behind a stand-in for the driver."""

from pathlib import Path

from harness import HEDDLE, main, negation
from python_harness import CARRIER, PythonCase

START = """
            from gpu_arrays import GpuArray, Taken
            from numpy.testing import assert_array_equal
            whole = np.arange(64, dtype=np.float32).reshape(8, 8)
            session = heddle.load("negation.json", "cuda", {"n": (1, 8), "k": (1, 8)})
"""


class Device(PythonCase):
    def on_gpu(self, text):
        self.write("negation.json", negation("f32[n,k]"))
        self.write("carrier.json", CARRIER)
        return self.script(START + text, env={"LD_LIBRARY_PATH": str(Path(HEDDLE).parent / "tests/stand-in")})

    def test_any_strides_and_results_that_outlive_later_steps_and_the_session(self):
        text = """
            views = [lambda a: a, lambda a: a.T, lambda a: a[::-1, ::-2], lambda a: a[2:5, 1:4], lambda a: a[1:]]
            views.append(lambda a: np.broadcast_to(a[1], (3, 8)))
            arrays = [GpuArray(whole, view) for view in views]
            arrays += [arrays[0]] * 5  # It is then read in place.
            results = [session.run({"x": array})["y"] for array in arrays]
            print(results[3], results[3].shape, results[3].__dlpack_device__())
            again = session.run({"x": results[1]})["y"]
            assert_array_equal(session.run({"x": whole})["y"], -whole, strict=True)
            taken = [Taken(result, version) for result in results for version in (None, (1, 0))]
            del session, results
            for i, tensor in enumerate(taken):
                assert_array_equal(tensor.read(), -arrays[i // 2].part)
            assert_array_equal(Taken(again).read(), whole.T)
            """
        self.assertEqual(self.on_gpu(text), "<heddle.DeviceArray f32[3,3] on cuda:0> (3, 3) (2, 0)\n")

    def test_the_emulator_catches_a_producer_that_omits_its_wait(self):
        text = """
            try:
                session.run({"x": GpuArray(whole, waits=False)})
            except heddle.RunError as error:
                print(error)
            """
        self.assertIn("CUDA_ERROR_LAUNCH_FAILED", self.on_gpu(text))

    def test_memory_that_is_elsewhere_or_too_small_is_refused(self):
        text = """
            small = GpuArray(whole[:1].copy(), lambda a: np.lib.stride_tricks.as_strided(a, (8, 8), (4096, 4)))
            on_cpu = heddle.load("negation.json", "cpu", {"n": 8, "k": 8})
            for taker, array in (session, GpuArray(whole, gpu=1)), (on_cpu, GpuArray(whole)), (session, small):
                try:
                    taker.run({"x": array})
                except heddle.InputError as error:
                    print(error)
            assert_array_equal(Taken(session.run({"x": GpuArray(whole)})["y"]).read(), -whole)
            """
        first, second, third = self.on_gpu(text).splitlines()
        self.assertEqual(first, "the input 'x': it is on cuda:1, and the session takes host memory or cuda:0")
        self.assertEqual(second, "the input 'x': it is on cuda:0, and the session takes host memory")
        self.assertRegex(third, "^the input 'x': ")

    def test_the_threads_context_stays_as_it_was(self):
        text = """
            from gpu_arrays import call, made
            results, own = [session.run({"x": GpuArray(whole)})], made("cuCtxGetCurrent")
            for context in None, own.value:
                call("cuCtxSetCurrent", own if context else None)
                loading = lambda: heddle.load("negation.json", "cuda", {"n": 8, "k": 8}).run({"x": whole})
                for work in loading, results.clear, session.close:
                    work()
                    print(made("cuCtxGetCurrent").value == context, end=" ")
            """
        self.assertEqual(self.on_gpu(text), "True " * 6)

    def test_carried_values_start_from_the_gpu(self):
        text = """
            session = heddle.load("carrier.json", "cuda", {"n": (0, 16)})
            session.carry("y", "past")
            session.carry("grown", "rows")
            x, rows = whole[:1, 1:3].copy(), whole[:3, :2].copy()
            session.run({"x": x, "past": GpuArray(x), "rows": GpuArray(rows)})
            for _ in range(4):
                results = session.run({"x": GpuArray(x)})
            assert_array_equal(Taken(results["y"]).read(), 6 * x)
            assert_array_equal(Taken(results["grown"]).read(), np.concatenate([rows, *[x] * 5]))
            print("done")
            """
        self.assertEqual(self.on_gpu(text), "done\n")


if __name__ == "__main__":
    main()
