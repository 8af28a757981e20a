//! A host's processor.

use itertools::Itertools;

use super::HostFiles;
use super::files::{CPU_INFO, CPU_SIBLINGS, OWN_STATUS};

pub fn model(files: &HostFiles) -> Option<String> {
    field(files.text(CPU_INFO)?, "model name").map(String::from)
}

/// The physical cores that the reader of `files` may run on. Open MPI counts cores, and not hardware threads.
pub fn cores(files: &HostFiles) -> Option<u32> {
    let allowed = field(files.text(OWN_STATUS)?, "Cpus_allowed_list")?;
    let is_allowed = |name: &str| {
        let cpu = name
            .strip_prefix("cpu")
            .and_then(|number| number.parse().ok());
        cpu.is_some_and(|cpu| allowed.split(',').any(|range| contains(range, cpu)))
    };
    let siblings = files
        .matching(CPU_SIBLINGS)
        .filter(|(name, _)| is_allowed(name))
        .map(|(_, siblings)| siblings);
    u32::try_from(siblings.unique().count())
        .ok()
        .filter(|cores| *cores > 0)
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}

/// `range` is "3" or "0-7".
fn contains(range: &str, cpu: u32) -> bool {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&cpu))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_threads_are_one_core_and_a_forbidden_core_is_none() {
        let mut files = HostFiles::default();
        files.texts.insert(
            OWN_STATUS.into(),
            "Cpus_allowed:\tff\nCpus_allowed_list:\t0-1,4,6\n".into(),
        );
        for cpu in 0..8 {
            files.texts.insert(
                CPU_SIBLINGS.replace('*', &format!("cpu{cpu}")),
                format!("{},{}", cpu % 4, cpu % 4 + 4),
            );
        }
        assert_eq!(cores(&files), Some(3));
    }
}
