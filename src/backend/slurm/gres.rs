//! Reads which GPUs a job has on each node. Slurm calls them generic resources, or GRES.

/// Parses `scontrol --details show job`: each list of nodes, with the GPUs that `job` has on each of them.
pub fn gpus_by_nodes<'a>(details: &'a str, job: &str) -> Vec<(&'a str, u32)> {
    let mut found = Vec::new();
    // One task of a job array shares its id with the whole array, so scontrol lists every task.
    let mut is_own_record = false;
    for line in details.lines().map(str::trim) {
        let field = |name: &str| line.split(' ').find_map(|word| word.strip_prefix(name));
        if line.starts_with("JobId=") {
            is_own_record = field("JobId=") == Some(job);
        } else if is_own_record && line.starts_with("Nodes=") {
            found.extend(
                field("Nodes=").map(|nodes| (nodes, gpus_in(field("GRES=").unwrap_or_default()))),
            );
        }
    }
    found
}

/// Counts the GPUs in a text such as "gpu:mi300x:4(IDX:0-1,4-5),nic:2".
fn gpus_in(gres: &str) -> u32 {
    let count = |item: &str| {
        item.strip_prefix("gpu:")?
            .split('(')
            .next()?
            .rsplit(':')
            .next()?
            .parse()
            .ok()
    };
    gres.split(',')
        .filter_map(count)
        .fold(0, u32::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_nodes_gpus_are_counted_whatever_their_type() {
        let details = "JobId=8 JobName=x\n  Nodes=z CPU_IDs=0 GRES=gpu:1(IDX:0)\n\n\
            JobId=7 JobName=x\n  NumNodes=4\n  JOB_GRES=gpu:19\n\
              Nodes=a[1-2] CPU_IDs=0-3 Mem=0 GRES=gpu:8(IDX:0-7)\n\
              Nodes=b CPU_IDs=0 Mem=0 GRES=gpu:mi300x:2(IDX:0,2),nic:4(IDX:0-3),gpu:mi210:1(IDX:5)\n\
              Nodes=c CPU_IDs=0 Mem=0 GRES=\n";
        assert_eq!(
            gpus_by_nodes(details, "7"),
            [("a[1-2]", 8), ("b", 3), ("c", 0)]
        );
    }
}
