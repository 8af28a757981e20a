//! The client of a cluster's API server. kube reads the kubeconfig, and knows every cloud's login.
//!
//! The connection is made here, so that proxies and certificates follow kubectl's rules and not kube's.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Uri;
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use tower::{BoxError, Service, ServiceBuilder};

use crate::error::{Context, Error, Result};
use crate::format::records::KubeNamespace;
use crate::rt::file::env_path;
use crate::rt::{self, proxy, tls};

const HELP: &str = "choose a cluster with KUBECONFIG, or `kubectl config use-context`";

fn failed(error: impl std::error::Error + 'static) -> Error {
    Error::caused_by(&error)
}

/// The merged files of `KUBECONFIG`. As for kubectl, one that is missing is empty.
fn kubeconfig() -> Result<Kubeconfig> {
    let paths: Vec<PathBuf> = match env_path("KUBECONFIG") {
        Some(list) => std::env::split_paths(&list).collect(),
        None => Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config"))),
    };
    let mut all = Kubeconfig::default();
    for path in paths.iter().filter(|path| path.exists()) {
        // The parser's own message would quote the file, which holds passwords.
        let unreadable =
            |_| Error::environment(format!("cannot read the kubeconfig {}", path.display()));
        let merged = Kubeconfig::read_from(path).and_then(|file| all.merge(file));
        all = merged.map_err(unreadable)?;
    }
    Ok(all)
}

/// A context's settings, or with none those of the Pod that this process is in. The proxy is only the kubeconfig's own.
fn config_of(context: Option<&String>) -> Result<Config> {
    let Some(context) = context else {
        let outside = |_| Error::environment("no kubeconfig has a current context").help(HELP);
        return Config::incluster().map_err(outside);
    };
    let file = kubeconfig()?;
    let own = file.contexts.iter().find(|each| each.name == *context);
    let name = own.and_then(|own| Some(&own.context.as_ref()?.cluster));
    let cluster = file.clusters.iter().find(|each| Some(&each.name) == name);
    let proxy = cluster.and_then(|each| each.cluster.as_ref()?.proxy_url.as_ref()?.parse().ok());
    let options = KubeConfigOptions {
        context: Some(context.clone()),
        ..Default::default()
    };
    let config = rt::wait(Config::from_custom_kubeconfig(file, &options))?;
    let mut config = config.map_err(|error| failed(error).help(HELP))?;
    config.proxy_url = proxy;
    Ok(config)
}

/// The current context, with `namespace` or else the context's own.
pub fn current_namespace(namespace: Option<&str>) -> Result<KubeNamespace> {
    let context = kubeconfig()?
        .current_context
        .filter(|name| !name.is_empty());
    let own = config_of(context.as_ref())?.default_namespace;
    let name = namespace.unwrap_or(own.trim()).to_owned();
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if name.is_empty() || !name.chars().all(is_allowed) {
        return Err(Error::input(format!(
            "`{name}` is not the name of a namespace"
        )));
    }
    Ok(KubeNamespace { context, name })
}

pub fn connect(context: Option<&String>) -> Result<Client> {
    let config = config_of(context)?;
    let _entered = rt::runtime()?.enter();
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);
    direct.set_connect_timeout(Some(Duration::from_secs(15)));
    let server = Url::parse(&config.cluster_url.to_string()).map_err(failed)?;
    let named = config.proxy_url.as_ref().map(Uri::to_string);
    let Some(proxy) = named.or_else(|| proxy::for_url(&server)) else {
        return client_over(direct, &config);
    };

    let url = Url::parse(&proxy).map_err(failed).context("the proxy")?;
    let address: Uri = proxy.parse().map_err(failed).context("the proxy")?;
    let [user, password] = [url.username(), url.password().unwrap_or_default()]
        .map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
    if url.scheme().starts_with("socks5") {
        let mut socks = SocksV5::new(address, direct);
        if !user.is_empty() {
            socks = socks.with_auth(user, password);
        }
        return client_over(socks, &config);
    }
    let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls::config(&[], None)?);
    let to_proxy = to_proxy
        .https_or_http()
        .enable_http1()
        .wrap_connector(direct);
    let mut tunnel = Tunnel::new(address, to_proxy);
    if !user.is_empty() {
        let login = format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("{user}:{password}"))
        );
        tunnel = tunnel.with_auth(login.parse().map_err(failed)?);
    }
    client_over(tunnel, &config)
}

fn client_over<C>(connector: C, config: &Config) -> Result<Client>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin,
    C::Future: Send,
    C::Error: Into<BoxError>,
{
    let mut settings = config.rustls_client_config().map_err(failed)?;
    if let Some(authorities) = config
        .root_cert
        .clone()
        .filter(|_| !config.accept_invalid_certs)
    {
        let verifier = tls::verifier(authorities.into_iter().map(Into::into).collect());
        settings.dangerous().set_certificate_verifier(verifier);
    }
    let mut secured = HttpsConnectorBuilder::new()
        .with_tls_config(settings)
        .https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = name.clone().try_into().map_err(failed)?;
        secured = secured.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let connector = secured.enable_http1().wrap_connector(connector);
    let transport = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(
            config
                .auth_layer()
                .map_err(failed)
                .context("logging in to the cluster")?,
        )
        .layer(config.extra_headers_layer().map_err(failed)?)
        .map_err(BoxError::from)
        .service(transport.build(connector));
    Ok(Client::new(service, &config.default_namespace))
}
