//! A host's IPv4 interfaces, from the kernel's tables, and the choice of one on each of several hosts.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::str::FromStr;

use ipnet::Ipv4Net;
use itertools::Itertools;

use crate::error::{Error, Result};

fn subnet_of(address: Ipv4Addr, bits: u32) -> Option<Ipv4Net> {
    Some(Ipv4Net::new(address, bits.try_into().ok()?).ok()?.trunc())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub name: String,
    pub address: Ipv4Addr,
    pub subnet: Ipv4Net,
}

impl Interface {
    fn is_container_bridge(&self) -> bool {
        let of_docker = |id: &str| id.len() == 12 && id.chars().all(|c| c.is_ascii_hexdigit());
        [
            "docker", "podman", "cni", "virbr", "lxcbr", "lxdbr", "flannel",
        ]
        .iter()
        .any(|start| self.name.starts_with(start))
            || self.name.strip_prefix("br-").is_some_and(of_docker)
    }
}

/// Reads `/proc/net/route` and `/proc/net/fib_trie`, for an image need not have `ip`. The interface of the
/// default route comes first.
pub fn interfaces<'a>(routes: &'a str, trie: &str) -> Vec<Interface> {
    let address = |hex: &str| {
        u32::from_str_radix(hex, 16)
            .ok()
            .map(|bits| Ipv4Addr::from(bits.to_ne_bytes()))
    };
    let route = |line: &'a str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, to, gateway, _, _, _, _, mask, ..] => Some((
            name,
            subnet_of(address(to)?, address(mask)?.to_bits().count_ones())?,
            !address(gateway)?.is_unspecified(),
        )),
        _ => None,
    };
    let routes: Vec<(&str, Ipv4Net, bool)> = routes.lines().filter_map(route).collect();
    let default = routes
        .iter()
        .find(|(_, subnet, _)| subnet.prefix_len() == 0)
        .map(|(name, ..)| *name);
    let mut own = BTreeSet::new();
    let mut leaf = None::<Ipv4Addr>;
    for line in trie.lines().map(str::trim) {
        match line.strip_prefix("|-- ") {
            Some(address) => leaf = address.parse().ok(),
            None => own.extend(leaf.filter(|_| line == "/32 host LOCAL")),
        }
    }
    let interface = |address: Ipv4Addr| {
        let direct = routes.iter().filter(|(_, subnet, is_routed)| {
            !is_routed && subnet.prefix_len() > 0 && subnet.contains(&address)
        });
        // Some clouds give a host its address alone, and route all else.
        let (name, subnet) = direct
            .map(|(name, subnet, _)| (*name, *subnet))
            .max_by_key(|(_, subnet)| subnet.prefix_len())
            .or(default.map(|name| (name, Ipv4Net::from(address))))?;
        Some(Interface {
            name: name.to_owned(),
            address,
            subnet,
        })
    };
    let mut found: Vec<_> = own
        .into_iter()
        .filter(|address| !address.is_loopback())
        .filter_map(interface)
        .collect();
    found.sort_by_key(|interface| {
        (
            interface.subnet.prefix_len() == 32,
            Some(interface.name.as_str()) != default,
        )
    });
    found
}

/// `--iface`
#[derive(Clone, Debug)]
pub enum InterfaceChoice {
    Name(String),
    Subnet(Ipv4Net),
}

impl FromStr for InterfaceChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if !text.contains('/') {
            return Ok(Self::Name(text.to_owned()));
        }
        let subnet: Ipv4Net = text
            .parse()
            .map_err(|_| format!("`{text}` is not a subnet such as 10.1.0.0/16"))?;
        Ok(Self::Subnet(subnet.trunc()))
    }
}

/// One interface of each host: the one `wanted`, or else the one in a subnet that they all share.
pub fn choose(
    hosts: &[(&str, Vec<Interface>)],
    wanted: Option<&InterfaceChoice>,
) -> Result<Vec<Interface>> {
    let on_each = |fits: &dyn Fn(&Interface) -> bool| {
        let chosen = hosts.iter().map(|(name, all)| {
            all.iter()
                .find(|interface| fits(interface))
                .cloned()
                .ok_or(format!("{name} has no such interface"))
        });
        let chosen = chosen.collect::<Result<Vec<_>, _>>()?;
        if chosen
            .iter()
            .map(|interface| interface.address)
            .all_unique()
        {
            Ok(chosen)
        } else {
            Err("two hosts have the same address".to_owned())
        }
    };
    let chosen = match wanted {
        Some(InterfaceChoice::Name(name)) => on_each(&|interface| interface.name == *name)
            .map_err(|why| format!("--iface {name}: {why}")),
        Some(InterfaceChoice::Subnet(subnet)) => {
            on_each(&|interface| subnet.contains(&interface.address))
                .map_err(|why| format!("--iface {subnet}: {why}"))
        }
        None => (hosts.iter().take(1).flat_map(|(_, all)| all))
            .find_map(|first| {
                on_each(&|other| other.subnet == first.subnet && !other.is_container_bridge()).ok()
            })
            .ok_or("the hosts share no subnet in which each has an address of its own".to_owned()),
    };
    chosen.map_err(|why| {
        let mut listed = String::new();
        for (host, all) in hosts {
            for interface in all {
                let (name, bits) = (&interface.name, interface.subnet.prefix_len());
                listed += &format!("{host}: {name} {}/{bits}\n", interface.address);
            }
        }
        Error::environment(why)
            .output(&listed)
            .help("give --iface an interface's name or a subnet")
    })
}

/// Gives each interface the smallest subnet that holds them all. Each node's Pods have a subnet of
/// their own, and Open MPI warns of every subnet that a host is not in.
pub fn in_one_subnet(mut interfaces: Vec<Interface>) -> Vec<Interface> {
    let mut wider = std::iter::successors(
        interfaces.first().map(|first| first.subnet),
        Ipv4Net::supernet,
    );
    if let Some(subnet) = wider.find(|subnet| {
        interfaces
            .iter()
            .all(|interface| subnet.contains(&interface.address))
    }) {
        for interface in &mut interfaces {
            interface.subnet = subnet;
        }
    }
    interfaces
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A host with docker0, `eth0` in 192.168.`lan`.0/24 and `ib` in 10.9.0.0/16.
    fn host(number: u8, lan: u8, ib: &str) -> Vec<Interface> {
        let hex = |address: [u8; 4]| format!("{:08X}", u32::from_ne_bytes(address));
        let route = |name, to, gateway, mask| {
            format!(
                "{name}\t{}\t{}\t0001\t0\t0\t0\t{}\t0\n",
                hex(to),
                hex(gateway),
                hex(mask)
            )
        };
        let routes = [
            "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\n".to_owned(),
            route("eth0", [0; 4], [192, 168, lan, 254], [0; 4]),
            route(ib, [10, 9, 0, 0], [0; 4], [255, 255, 0, 0]),
            route("docker0", [172, 17, 0, 0], [0; 4], [255, 255, 0, 0]),
            route("eth0", [192, 168, lan, 0], [0; 4], [255, 255, 255, 0]),
        ];
        let own = [
            [127, 0, 0, 1],
            [172, 17, 0, number],
            [10, 9, 0, number],
            [192, 168, lan, number],
        ];
        let trie = own.map(|own| {
            format!(
                "  |-- {}\n     /32 host LOCAL\n  |-- 10.9.255.255\n     /32 link BROADCAST\n",
                Ipv4Addr::from(own)
            )
        });
        interfaces(&routes.concat(), &trie.concat())
    }

    fn chosen(a: Vec<Interface>, b: Vec<Interface>, wanted: Option<&str>) -> String {
        let wanted = wanted.map(|text| text.parse().unwrap());
        match choose(&[("a", a), ("b", b)], wanted.as_ref()) {
            Ok(both) => both
                .iter()
                .map(|one| format!("{} {}", one.name, one.address))
                .join(", "),
            Err(error) => error.message,
        }
    }

    #[test]
    fn the_default_is_a_shared_subnet_and_never_a_bridge() {
        assert_eq!(
            chosen(host(1, 0, "ib0"), host(2, 0, "ib0"), None),
            "eth0 192.168.0.1, eth0 192.168.0.2"
        );
        assert_eq!(
            chosen(host(1, 0, "ib0"), host(2, 1, "ib1"), None),
            "ib0 10.9.0.1, ib1 10.9.0.2"
        );
        assert!(
            chosen(host(1, 0, "virbr0"), host(2, 1, "virbr0"), None).contains("share no subnet")
        );
        assert!(chosen(host(1, 0, "ib0"), host(1, 0, "ib0"), None).contains("share no subnet"));
    }

    #[test]
    fn a_name_or_a_subnet_is_looked_for_on_each_host() {
        let with = |wanted| chosen(host(1, 0, "ib0"), host(2, 1, "ib1"), Some(wanted));
        assert_eq!(with("eth0"), "eth0 192.168.0.1, eth0 192.168.1.2");
        assert_eq!(with("10.0.0.7/8"), "ib0 10.9.0.1, ib1 10.9.0.2");
        assert_eq!(with("ib0"), "--iface ib0: b has no such interface");
        assert!("10.0.0.0/33".parse::<InterfaceChoice>().is_err());
    }
}
