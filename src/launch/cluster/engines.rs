//! A cluster whose hosts each have a container engine.

use std::io::Read;
use std::time::Duration;

use super::{Enclosure, FAN_OUT, Runtime, SCRIPTS};
use crate::build::{Destination, Layers, Session};
use crate::engine::{Container, ContainerSpec, Endpoint, Engine};
use crate::error::{Context, Error, Result};
use crate::launch::{CONTROL_DIR, Site, short_name};
use crate::oci::EntryPath;
use crate::oci::image::ImageConfig;
use crate::oci::tar::Entry;
use crate::rt;
use crate::rt::stream::Body;
use crate::rt::streamed::Streamed;
use crate::text::{printable, without_credentials};

pub struct Remote {
    /// As the user wrote it, after the host's own name if that is another.
    pub name: String,
    pub engine: Engine,
}

pub struct Engines<'a> {
    session: &'a Session,
    pub hosts: Vec<Remote>,
}

impl<'a> Engines<'a> {
    pub fn connect(session: &'a Session, names: &[String]) -> Result<Self> {
        let endpoints =
            names.iter().map(|name| Ok((name, Endpoint::of_host(name)?))).collect::<Result<Vec<_>>>()?;
        let hosts = rt::parallel(&endpoints, FAN_OUT, |(given, endpoint)| {
            let engine = Engine::connect(session.store.clone(), endpoint.clone())?;
            let (given, own) = (without_credentials(given), printable(&engine.info()?.hostname).into_owned());
            Ok(Remote { name: if given == own { given } else { format!("{own} ({given})") }, engine })
        })?;
        for (index, host) in hosts.iter().enumerate() {
            for other in &hosts[..index] {
                // Open MPI and RCCL take ranks with one host name to share their memory.
                if host.engine.info()?.hostname == other.engine.info()?.hostname {
                    return Err(Error::input(format!(
                        "{} and {} have the same host name",
                        other.name, host.name
                    ))
                    .help("list each host once, and give each a name of its own"));
                }
            }
        }
        Ok(Self { session, hosts })
    }
}

impl Destination for Engines<'_> {
    fn receive(&self, config: &ImageConfig, layers: &dyn Layers) -> Result<()> {
        let send = |Remote { name, engine }: &Remote| {
            let task = self.session.events.task(short_name(name));
            self.session.load_on(engine, config, layers, &task).inspect_err(|_| task.failed()).context(name)
        };
        rt::parallel(&self.hosts, FAN_OUT, send).map(drop)
    }
}

impl Runtime for Site<'_> {
    fn enclose(&self, spec: ContainerSpec) -> Result<Box<dyn Enclosure>> {
        // Any other call to a host that has been cut off would wait for ever.
        if !self.engine.answers_within(Duration::from_secs(15)) {
            return Err(Error::environment("its engine does not answer"));
        }
        let container = self.create(&self.complete(spec)?)?;
        container.upload(CONTROL_DIR, |tar| {
            SCRIPTS.iter().try_for_each(|(name, text)| {
                tar.append(
                    &EntryPath::new(name)?,
                    &Entry { mode: 0o755, ..Entry::file(text.len() as u64) },
                    text.as_bytes(),
                )
            })
        })?;
        Ok(Box::new(container))
    }
}

impl Enclosure for Container {
    fn hold(&self, input: Body) -> Streamed {
        self.start_streamed(input)
    }

    fn spawn(&self, argv: Vec<String>, input: Option<Body>) -> Streamed {
        self.exec(argv, input)
    }

    fn listing(&self) -> Result<Vec<String>> {
        self.processes()
    }

    fn starved(&self) -> bool {
        self.has_run_out_of_memory()
    }

    fn answers(&self) -> bool {
        self.engine.answers_within(Duration::from_secs(3))
    }

    fn archive(&self, path: &str) -> Result<Box<dyn Read + '_>> {
        Ok(Box::new(self.download(path)))
    }

    fn release(&mut self) -> Result<()> {
        self.remove()
    }
}
