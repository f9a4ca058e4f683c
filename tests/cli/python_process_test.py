"""The Python module beside threads, forks, signals and the interpreter's end. Each script has a process of its own."""

from harness import main, negation, node
from python_harness import CARRIER, TOTAL, PythonCase, heddle

# It squares a matrix `count` times.
LOOP = {
    "inputs": {"count": "i64[]", "x": "f32[64,64]"},
    "nodes": [
        {
            "op": "Loop",
            "inputs": ["count", None, "x"],
            "attrs": {
                "body": {
                    "inputs": ["i", "going", "a"],
                    "nodes": [node("MatMul", ["a", "a"], "b")],
                    "outputs": ["going", "b"],
                }
            },
            "outputs": ["y"],
        }
    ],
    "outputs": ["y"],
}
START = """
import os, signal, sys, threading, time
session = heddle.load("loop.heddle", threads=2)
eye = np.eye(64, dtype=np.float32)
def spin(count):
    return session.run({"count": np.int64(count), "x": eye})["y"]
"""


class Process(PythonCase):
    def with_loop(self, text):
        heddle.compile(self.write("loop.json", LOOP), "loop.heddle", "cpu")
        return self.script(START.replace("\n", "\n" + " " * 12) + text)

    def test_threads_that_share_a_session_take_turns(self):
        self.write("total.json", TOTAL)
        text = """
            import sys
            from concurrent.futures import ThreadPoolExecutor
            sys.setswitchinterval(1e-5)
            session = heddle.load("total.json", "cpu")
            def work(_):
                return [session.run({"x": np.ones(2, np.float32)})["sum"][0] for _ in range(2000)]
            with ThreadPoolExecutor(4) as pool:
                print(sorted(sum(pool.map(work, range(4)), [])) == list(range(1, 8001)))
            """
        self.assertEqual(self.script(text), "True\n")

    def test_ctrl_c_stops_a_step_during_which_other_threads_run(self):
        text = """
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                spin(10**15)
            except KeyboardInterrupt:
                print("stopped", (spin(3) == eye).all())
            """
        self.assertEqual(self.with_loop(text), "stopped True\n")

    def test_a_handler_may_call_or_close_the_session_that_it_interrupts(self):
        text = """
            def handle(*_):
                try:
                    spin(1)
                except heddle.RunError as error:
                    print(error)
                session.close()
                raise TimeoutError
            signal.signal(signal.SIGALRM, handle)
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            try:
                spin(10**15)
            except TimeoutError:
                print("stopped")
            """
        self.assertEqual(self.with_loop(text), "the session was called from within one of its own calls\nstopped\n")

    def test_ctrl_c_at_any_moment_leaves_no_output_bound_to_an_earlier_array(self):
        nodes = [node("Neg", ["x"], "y"), node("Abs", ["x"], "z")]
        self.write("two.json", {"inputs": {"x": "f32[65536]"}, "nodes": nodes, "outputs": ["y", "z"]})
        # A tracer raises at each line in turn, and the traceback keeps the call's arrays.
        text = """
            import itertools, sys
            session, x = heddle.load("two.json", "cpu"), np.ones(65536, np.float32)
            for last in itertools.count():
                lines, arrays = itertools.count(), []
                def trace(frame, event, _):
                    arrays.extend(filter(lambda a: a is not None, frame.f_locals.get("results", {}).values()))
                    if event == "line" and frame.f_code.co_name != "_alone" and next(lines) == last:
                        raise KeyboardInterrupt
                    return trace
                sys.settrace(trace)
                try:
                    session.run({"x": x})
                    break
                except KeyboardInterrupt:
                    pass
                finally:
                    sys.settrace(None)
                for array in arrays:
                    array[:] = 7
                session.run({"x": x}, outputs=[])
                assert all((array == 7).all() for array in arrays)
            print(last > 20)
            """
        self.assertEqual(self.script(text), "True\n")

    def test_a_child_refuses_its_parents_session_and_loads_its_own(self):
        text = """
            earlier = spin(1)
            busy = threading.Thread(target=spin, args=(50_000,))
            busy.start()
            time.sleep(0.02)
            if os.fork() == 0:
                try:
                    spin(1)
                except heddle.RunError as error:
                    print(error)
                session.close()
                session = heddle.load("loop.heddle", threads=2)
                print((spin(2) == earlier).all())
                sys.exit()
            print(os.wait()[1], (spin(1) == eye).all())
            """
        expected = "the session was loaded before this process forked; load one here\nTrue\n0 True\n"
        self.assertEqual(self.with_loop(text), expected)

    def test_the_interpreter_ends_while_threads_step_and_load(self):
        text = """
            def for_ever(work):
                while True:
                    work()
            other = heddle.load("loop.heddle", threads=1)
            works = [lambda: spin(10**15), lambda: heddle.load("loop.heddle")]
            works.append(lambda: other.run({"count": np.int64(1), "x": eye}))
            for work in works:
                threading.Thread(target=for_ever, args=(work,), daemon=True).start()
            time.sleep(0.1)
            """
        for _ in range(5):
            self.assertEqual(self.with_loop(text), "")

    def test_steps_and_loads_dont_grow_the_process(self):
        heddle.compile(self.write("carrier.json", CARRIER), "carrier.heddle", "cpu", {"n": (0, 8)})
        heddle.compile(self.write("large.json", negation("f32[100000]")), "large.heddle", "cpu")
        text = """
            import os
            from pathlib import Path
            session = heddle.load("carrier.heddle")
            session.carry("y", "past")
            def step(i):
                inputs = {"x": np.ones((1, 2), np.float32), "rows": np.ones((2, i % 8), np.float32).T}
                session.run(inputs)
                if i % 10 == 0:
                    try:
                        session.run(inputs | {"x": np.ones((2, 2), np.float32)})
                    except heddle.InputError:
                        pass
            def load(_):
                heddle.load("large.heddle", threads=2).run({"x": np.ones(100000, np.float32)})
            def held():
                kilobytes = int(Path("/proc/self/statm").read_text().split()[1]) * 4
                mappings = len(Path("/proc/self/maps").read_text().splitlines())
                return np.array([kilobytes, mappings, len(os.listdir("/proc/self/fd"))])
            for work, count in (step, 100_000), (load, 1000):
                for i in range(count // 10):
                    work(i)
                before = held()
                for i in range(count):
                    work(i)
                print(*(held() - before))
            """
        for line in self.script(text).splitlines():
            kilobytes, mappings, files = map(int, line.split())
            # The smallest leak in each step, of 16 bytes, would be three times this.
            self.assertLess(kilobytes, 512)
            self.assertLess(mappings, 8)
            self.assertEqual(files, 0)


if __name__ == "__main__":
    main()
