"""What the GPU race can show without a GPU: ptxas takes each workload, and small ones are right on the emulator."""

import sys

from harness import HEDDLE, ROOT, Case, main

sys.path.append(str(ROOT / "bench"))
from racing import workloads


class GpuWorkloads(Case):
    def test_none_spills_or_serialises_wgmma(self):
        for name in workloads.SUITES["cuda"]:
            workloads.build("cuda", name).export(self.folder / "model.onnx", "dynamo", opset=workloads.GPU_OPSET)
            for target in ("sm_80", "sm_90a"):
                with self.subTest(name, target=target):
                    self.ok("compile", "model.onnx", "--target", target, "-o", "model.cubin", "--check-spills")

    def test_small_ones_match_pytorch_and_xla(self):
        race = (ROOT / "bench/race.py", "--device=emu", "--rounds=1", "--folder=race")
        result = self.call(sys.executable, *race, env={"HEDDLE": HEDDLE})
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.assertEqual(result.stdout.count("; heddle "), len(workloads.SUITES["emu"]))


if __name__ == "__main__":
    main()
