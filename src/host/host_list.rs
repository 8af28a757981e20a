//! Lists of hosts, as people write them for mpirun and for Slurm.

use crate::error::{Error, Result};

/// The most hosts that one list may name.
const MAX_NAMES: usize = 100_000;
const MAX_NAME_LENGTH: usize = 512;

/// Reads hosts separated by commas, spaces or lines, with Slurm's ranges. An mpirun hostfile's comments and slot counts
/// are passed over.
pub fn parse(text: &str) -> Result<Vec<String>> {
    let lines = text
        .split(['\n', '\r'])
        .filter_map(|line| line.split('#').next());
    let mut hosts = Vec::new();
    for word in lines.flat_map(str::split_whitespace) {
        for host in expand(word)? {
            match host.split_once('=') {
                Some(("slots" | "max_slots" | "max-slots" | "cpu" | "count", _)) => {}
                Some((name, _)) if !name.contains("://") => {
                    return Err(Error::input(format!("`{host}` is not a host")));
                }
                _ => hosts.push(without_slots(&host)?.to_owned()),
            }
        }
        check_count(hosts.len())?;
    }
    Ok(hosts)
}

/// To mpirun, `node1:8` is a host with 8 slots.
fn without_slots(host: &str) -> Result<&str> {
    /// A larger number was meant as a port.
    const MAX_SLOTS: u32 = 1024;
    let Some((name, slots)) = host.split_once(':') else {
        return Ok(host);
    };
    match slots.parse() {
        Ok(..=MAX_SLOTS) => Ok(name),
        Ok(_) => Err(
            Error::input(format!("`{host}` would be a host with {slots} slots"))
                .help("for a port, start it with ssh:// or tcp://"),
        ),
        Err(_) => Ok(host),
    }
}

/// "a,gpu[01-03,07]" is a, gpu01, gpu02, gpu03 and gpu07.
pub fn expand(list: &str) -> Result<Vec<String>> {
    let mut is_in_brackets = false;
    let is_separator = |c: char| {
        is_in_brackets = c == '[' || is_in_brackets && c != ']';
        c == ',' && !is_in_brackets
    };
    let mut names = Vec::new();
    for item in list.split(is_separator).filter(|item| !item.is_empty()) {
        names.extend(expand_item(item)?);
        check_count(names.len())?;
    }
    Ok(names)
}

fn expand_item(item: &str) -> Result<Vec<String>> {
    // The brackets of an IPv6 address hold no range.
    if item.split_once('[').is_none_or(|(_, rest)| {
        rest.split(']')
            .next()
            .is_some_and(|inner| inner.contains(':'))
    }) {
        return Ok(vec![item.to_owned()]);
    }
    let malformed = || {
        Error::input(format!(
            "`{item}` is not a range of hosts such as gpu[01-04,07]"
        ))
    };
    let mut pieces = item.split('[');
    let mut names = vec![pieces.next().unwrap_or_default().to_owned()];
    for piece in pieces {
        let (ranges, after) = piece.split_once(']').ok_or_else(malformed)?;
        let mut longer = Vec::new();
        for name in &names {
            for range in ranges.split(',') {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let width = first.len().min(20);
                let bounds = first.parse::<u32>().ok().zip(last.parse::<u32>().ok());
                let (first, last) = bounds
                    .filter(|(first, last)| first <= last)
                    .ok_or_else(malformed)?;
                if name.len() + after.len() > MAX_NAME_LENGTH {
                    return Err(malformed());
                }
                check_count(longer.len() + (last - first) as usize)?;
                longer
                    .extend((first..=last).map(|number| format!("{name}{number:0width$}{after}")));
            }
        }
        names = longer;
    }
    Ok(names)
}

fn check_count(names: usize) -> Result<()> {
    if names > MAX_NAMES {
        return Err(Error::input(format!("that is over {MAX_NAMES} hosts")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_as_mpirun_and_slurm_read_it() {
        for (text, expected) in [
            (
                "# rack 1\n\na slots=8 # first\r\n ssh://me@b:2,\tunix:///c\n",
                "a ssh://me@b:2 unix:///c",
            ),
            ("a # first\rb\r", "a b"),
            ("a:8,me@b:8", "a me@b"),
            ("gpu[08-10,7]:4,x", "gpu08 gpu09 gpu10 gpu7 x"),
            ("r[1-2]n[1-2].lab", "r1n1.lab r1n2.lab r2n1.lab r2n2.lab"),
            (
                "tcp://n[1-2]:2376 tcp://[::1]:2376",
                "tcp://n1:2376 tcp://n2:2376 tcp://[::1]:2376",
            ),
        ] {
            assert_eq!(parse(text).unwrap().join(" "), expected);
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, why) in [
            ("a port=2", "`port=2` is not a host"),
            ("a:2222", "2222 slots"),
            ("a[4-1]", "not a range"),
            ("a[1-4", "not a range"),
            ("a[0-4000000000]", "over 100000 hosts"),
            ("a[1-999][1-999]", "over 100000 hosts"),
        ] {
            assert!(parse(text).unwrap_err().message.contains(why), "{text}");
        }
    }
}
