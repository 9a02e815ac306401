//! Turns `-s`, `-b`, `-f`, `-p` and `-T r` into socket addresses.

use std::ffi::CString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, ensure};

use crate::options::{Format, Options, TestOption};
use crate::rsocket::open_manager;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Server(SocketAddr),
    Client { source: Option<SocketAddr>, server: SocketAddr },
}

impl Role {
    pub fn new(options: &Options) -> Result<Self> {
        let resolve = |host: &Option<String>, port, is_local| {
            let Some(host) = host else { return Ok(None) };
            let mut address = look_up(options, host, is_local)
                .with_context(|| format!("cannot resolve '{host}'"))?;
            address.set_port(port);
            anyhow::Ok(Some(address))
        };
        if let Some(server) = resolve(&options.server, options.port, false)? {
            return Ok(Self::Client { source: resolve(&options.bind, 0, true)?, server });
        }
        let anywhere: IpAddr = match options.format {
            Format::Name | Format::Ip => Ipv4Addr::UNSPECIFIED.into(),
            Format::Ipv6 | Format::Gid => Ipv6Addr::UNSPECIFIED.into(),
        };
        let bound = resolve(&options.bind, options.port, true)?;
        Ok(Self::Server(bound.unwrap_or((anywhere, options.port).into())))
    }
}

fn look_up(options: &Options, host: &str, is_local: bool) -> Result<SocketAddr> {
    if options.format == Format::Gid {
        let gid: Ipv6Addr = host.parse().context("a GID is written like an IPv6 address")?;
        return Ok((gid, 0).into());
    }
    if options.format != Format::Name {
        let without_scope = host.split('%').next().unwrap_or(host);
        ensure!(without_scope.parse::<IpAddr>().is_ok(), "-f asks for a numeric address");
    }
    if options.has(TestOption::Resolve) {
        let manager = open_manager("leave out -T r")?;
        return Ok(manager.look_up(Some(&CString::new(host)?), is_local)?);
    }
    (host, 0).to_socket_addrs()?.next().context("it has no address")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::parse;

    fn role(line: &str) -> Result<Role> {
        Role::new(&parse(line))
    }

    #[test]
    fn a_server_listens_everywhere_in_the_family_of_its_format() {
        assert_eq!(role("").unwrap(), Role::Server("0.0.0.0:7471".parse().unwrap()));
        assert_eq!(role("-f ipv6 -p 9").unwrap(), Role::Server("[::]:9".parse().unwrap()));
    }

    #[test]
    fn a_client_binds_to_any_port() {
        let (source, server) = ("[::1]:0".parse().ok(), "[::1]:7471".parse().unwrap());
        assert_eq!(role("-s ::1 -b ::1").unwrap(), Role::Client { source, server });
    }

    #[test]
    fn numeric_formats_refuse_names() {
        assert!(role("-f ip -s localhost").is_err());
        assert!(role("-f gid -s 127.0.0.1").is_err());
    }
}
