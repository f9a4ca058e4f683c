"""Files of every released format version still open. The fixtures are never regenerated."""

import numpy as np
from harness import ROOT, Case, main

FIXTURES = {
    "graph-1.json": "cpu",
    "program-2-cpu.heddle": "cpu",
    "program-2-sm_90a.heddle": "emu",
    "program-3-cpu.heddle": "cpu",
    "program-3-sm_90a.heddle": "emu",
    "program-4-cpu.heddle": "cpu",
    "program-4-sm_90a.heddle": "emu",
    "program-5-cpu.heddle": "cpu",
    "program-5-sm_90a.heddle": "emu",
    "program-6-cpu.heddle": "cpu",
    "program-6-sm_90a.heddle": "emu",
}


class Formats(Case):
    def test_each_fixture_gives_its_result(self):
        folder = ROOT / "testdata/formats"
        self.assertEqual(sorted(FIXTURES), sorted(path.name for path in folder.glob("[gp]*")))
        x, rows = [[1, 0, 2], [0, -1, 3]], [1, 0]
        expected = (np.array(x) @ np.arange(1, 7).reshape(3, 2))[rows]
        for name, device in FIXTURES.items():
            with self.subTest(name):
                self.ok("run", folder / name, "-i", f"x={x}", "-i", f"i={rows}", "--device", device, "-o", name)
                np.testing.assert_array_equal(self.load(f"{name}/y.npy"), expected)

    def test_format_5_has_ranged_dims_and_a_length_from_data(self):
        x, rows = [[1, 0, 2], [0, -1, 3], [4, 4, 1]], [2, 0, 0, 1]
        for name in ["program-5-cpu.heddle", "program-5-sm_90a.heddle"]:
            inputs = ["-i", f"x={x}", "-i", f"i={rows}"]
            self.ok("run", ROOT / "testdata/formats" / name, *inputs, "--device", FIXTURES[name], "-o", name)
            np.testing.assert_array_equal(self.load(f"{name}/y.npy"), (x @ np.arange(1, 7).reshape(3, 2))[rows])
            np.testing.assert_array_equal(self.load(f"{name}/places.npy"), np.nonzero(rows))

    def test_a_program_from_before_the_first_release_is_refused(self):
        path = ROOT / "testdata/formats/unreleased-program-1.heddle"
        message = "the program has format version 1, and this Heddle reads 2 to 6; compile it again"
        self.fails(2, f"{path}: error: {message}", "run", path, "--random", "0")

    def test_a_stored_case_passes_with_its_ir(self):
        self.assertEqual(self.ok("test", ROOT / "testdata/formats/case-1"), "1 passed, 0 failed, 0 skipped\n")


if __name__ == "__main__":
    main()
