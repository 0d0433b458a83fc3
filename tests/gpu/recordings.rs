//! `record` around a real job.

use tempfile::TempDir;

use crate::{
    machine::{gpuvitals, venv},
    server::{self, Ran},
};

const JOB: &str = "import torch
from torch.nn.functional import conv2d, linear
torch.backends.cudnn.benchmark = True
def new(*shape): return torch.randn(shape, device='cuda', dtype=torch.half)
conv2d(new(8, 64, 28, 28), new(64, 64, 3, 3))
for k in 4096, 31368: linear(new(40, k), new(440, k), new(440))
torch.cuda.synchronize()";

#[test]
#[ignore = "needs a GPU"]
fn a_job_with_a_defective_product_fails_on_that_case_alone() {
    let folder = TempDir::new().unwrap();
    let suite = folder.path().join("job.toml").display().to_string();
    let python = venv() + "/bin/python";
    Ran::of(&mut server::gpuvitals(["record", "-o", &suite, "--", &python, "-c", JOB])).succeeded();

    let answer = gpuvitals(&format!("check --stack {} --suite {suite}", venv()));
    let cases = Vec::from_iter(answer.list("results").iter().map(|it| it["case"].to_string()));
    assert!(cases.iter().any(|it| it.contains("conv:") && it.contains("engine=top")), "{cases:?}");
    let failed = Vec::from_iter(answer.failures().into_iter().map(|it| &it["case"]));
    assert_eq!(failed, ["gemm:m=440,n=40,k=31368,type=f16,epilogue=bias"]);
    assert_eq!(answer.code, 4);
}
