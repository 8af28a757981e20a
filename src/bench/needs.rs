//! What some of RCCL's features need of a host, besides GPUs.

use crate::error::{Error, Result};
use crate::host::HostInfo;
use crate::model::workload::Workload;
use crate::text::flag_value;

/// The oldest Linux on which RCCL uses cuMem, HIP's virtual memory calls. Symmetric memory and the device API need it.
pub const CUMEM_KERNEL: &str = "6.8";

/// Whether a kernel release such as `5.14.0-427.el9` is too old for cuMem. One that cannot be read is not.
pub fn is_too_old_for_cumem(release: &str) -> bool {
    series(release).is_some_and(|own| Some(own) < series(CUMEM_KERNEL))
}

fn series(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.trim().split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// Refuses a host that lacks what the workload's variables ask of RCCL.
pub fn require_features(workload: &Workload, host: &HostInfo) -> Result<()> {
    if variable(workload, "NCCL_CUMEM_ENABLE") == Some("1")
        && let Some(kernel) = &host.summary.kernel
        && is_too_old_for_cumem(kernel)
    {
        let message = format!(
            "NCCL_CUMEM_ENABLE=1 needs Linux {CUMEM_KERNEL} or later for cuMem, and the kernel is {kernel}"
        );
        return Err(Error::environment(message).help(
            "boot a newer kernel, or choose another --suite; `--env NCCL_CUMEM_ENABLE=0` runs it without symmetric memory",
        ));
    }
    if uses_gin_over_rdma(workload) && !host.has_working_rdma {
        let message =
            "it uses GIN, which needs an RDMA adapter even on one host, and no RDMA port is active";
        return Err(Error::environment(message)
            .help("`rocstack doctor` shows the host's ports; or choose another --suite"));
    }
    Ok(())
}

/// GIN is GPU-initiated networking. Its proxy (2) and GDAKI (3) back ends use verbs, and RCCL's SDMA one does not.
fn uses_gin_over_rdma(workload: &Workload) -> bool {
    if let Some(back_end) = variable(workload, "NCCL_GIN_TYPE") {
        return ["2", "3"].contains(&back_end);
    }
    let argv = &workload.argv;
    let kernel = flag_value(argv, "-D", "--device_implementation");
    argv.first()
        .is_some_and(|program| program.ends_with("alltoall_perf"))
        && matches!(kernel, Some("3" | "4"))
}

fn variable<'a>(workload: &'a Workload, name: &str) -> Option<&'a str> {
    Some(workload.settings.env.get(name)?.as_deref()?.trim())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::samples::host;

    fn refusal(command: &str, env: &[(&str, &str)], kernel: &str, has_rdma: bool) -> String {
        let mut workload = Workload {
            argv: command.split(' ').map(String::from).collect(),
            ..Workload::default()
        };
        for (name, value) in env {
            let env = &mut workload.settings.env;
            env.insert(name.to_string(), Some(value.to_string()));
        }
        let mut info = host(&["gfx942"]).info;
        info.summary.kernel = Some(kernel.to_owned());
        info.has_working_rdma = has_rdma;
        require_features(&workload, &info).map_or_else(|error| error.message, |()| String::new())
    }

    #[test]
    fn cumem_needs_its_kernel() {
        let with = |value, kernel| refusal("x", &[("NCCL_CUMEM_ENABLE", value)], kernel, false);
        for kernel in ["5.14.0-427.el9.x86_64", "6.7.12", "5.15"] {
            assert!(with("1", kernel).contains("Linux 6.8"), "{kernel}");
            assert_eq!(with("0", kernel), "");
        }
        for kernel in ["6.8.0-45-generic", "6.12.3", "7.0-rc1", "unknown"] {
            assert_eq!(with("1", kernel), "", "{kernel}");
        }
    }

    #[test]
    fn gin_needs_rdma_unless_it_uses_sdma() {
        let proxy = [("NCCL_GIN_TYPE", "2")];
        assert!(refusal("x", &proxy, "6.8", false).contains("RDMA"));
        assert_eq!(refusal("x", &proxy, "6.8", true), "");
        assert!(refusal("alltoall_perf -D 3", &[], "6.8", false).contains("RDMA"));
        assert_eq!(refusal("alltoall_perf -D 2", &[], "6.8", false), "");
        let sdma = [("NCCL_GIN_TYPE", "7")];
        assert_eq!(refusal("alltoall_perf -D 3", &sdma, "6.8", false), "");
    }
}
