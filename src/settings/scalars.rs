//! The values that are written as one piece of text.

use std::net::{IpAddr, Ipv4Addr};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use otela_common::{Accounts, HedgeAfter, is_service_name, scalars};

use super::kinds::Scalar;

impl Scalar for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl Scalar for bool {
    fn parse(text: &str) -> Result<Self, String> {
        scalars::switch(text)
    }
}

macro_rules! whole_numbers {
    ($($number:ty),*) => {$(
        impl Scalar for $number {
            fn parse(text: &str) -> Result<Self, String> {
                scalars::whole(text, Self::MIN, Self::MAX)
            }
        }
    )*};
}

whole_numbers!(u16, u32, NonZeroU16, NonZeroU32);

impl Scalar for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        scalars::time(text)
    }
}

/// A time that cannot be zero.
pub(crate) struct Period(pub(crate) Duration);

impl Scalar for Period {
    fn parse(text: &str) -> Result<Self, String> {
        scalars::period(text).map(Self)
    }
}

/// A time, or `off`.
pub(crate) struct TimeOrOff(pub(crate) Option<Duration>);

impl Scalar for TimeOrOff {
    fn parse(text: &str) -> Result<Self, String> {
        scalars::time_or_off(text).map(Self)
    }
}

impl Scalar for HedgeAfter {
    fn parse(text: &str) -> Result<Self, String> {
        scalars::hedge_after(text)
    }
}

/// A point in time.
pub(crate) struct Moment(pub(crate) SystemTime);

impl Scalar for Moment {
    fn parse(text: &str) -> Result<Self, String> {
        let unix = |seconds: u32| UNIX_EPOCH + Duration::from_secs(seconds.into());
        // A time without a zone would be a guess, and a wrong one ends a job hours early.
        let dated = || Some(chrono::DateTime::parse_from_rfc3339(text).ok()?.into());
        let from_now = || Some(SystemTime::now() + Duration::parse(text).ok()?);
        let remedy = "write a time with its zone such as 2027-01-31T18:00:00Z, Unix seconds, or a time from now such as 12h";
        let moment: SystemTime = text
            .parse()
            .ok()
            .map(unix)
            .or_else(dated)
            .or_else(from_now)
            .ok_or(remedy)?;
        match moment.duration_since(SystemTime::now()) {
            Ok(left) if left.as_secs() < u64::from(u32::MAX) => Ok(Self(moment)),
            _ => Err(format!("that time has passed, or is too far off; {remedy}")),
        }
    }
}

/// Requests a second, above zero.
pub(crate) struct Rate(pub(crate) f64);

impl Scalar for Rate {
    fn parse(text: &str) -> Result<Self, String> {
        let rate = text
            .parse()
            .ok()
            .filter(|rate| (0.001..=1e9).contains(rate));
        rate.map(Self)
            .ok_or("write requests a second, such as 2.5".into())
    }
}

/// A number for which OpenTela reads zero or less as "the default".
pub(crate) struct OrDefault<T>(pub(crate) Option<T>);

impl<T: Scalar> Scalar for OrDefault<T> {
    fn parse(text: &str) -> Result<Self, String> {
        match text.parse::<f64>() {
            Ok(..=0.0) => Ok(Self(None)),
            _ => T::parse(text).map(|value| Self(Some(value))),
        }
    }
}

/// An `http` or `https` URL, without a slash at its end.
pub(crate) struct Url(pub(crate) String);

impl Scalar for Url {
    fn parse(text: &str) -> Result<Self, String> {
        let is_valid = text.parse::<http::Uri>().is_ok_and(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none()
        });
        let url = is_valid.then(|| Self(text.trim_end_matches('/').to_owned()));
        url.ok_or("write a URL without a query, such as https://example.org".into())
    }
}

/// The URL of a PostgreSQL database, which is never shown, since it may hold a password.
pub(crate) struct StoreUrl(pub(crate) reqwest::Url);

impl Scalar for StoreUrl {
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        // A password with a bare `/`, `?` or `#` spills into the parts that follow the host.
        let is_valid = |url: &reqwest::Url| {
            matches!(url.scheme(), "postgres" | "postgresql")
                && url.fragment().is_none()
                && !url.path().contains('@')
        };
        let remedy = "write postgres://USER:PASSWORD@HOST/NAME, with any @, /, ? or # in the password as %40, %2F, %3F or %23";
        let url = text.parse().ok().filter(is_valid).ok_or(remedy)?;
        // The driver passes over any other, so a misspelt `sslmode` would leave the server unchecked.
        let known = "sslmode, sslrootcert, sslcert, sslkey, host, hostaddr, port, dbname, user, password, application_name, options";
        let is_known = |name: &str| known.split(", ").any(|it| it == name);
        match url.query_pairs().all(|(name, _)| is_known(&name)) {
            true => Ok(Self(url)),
            false => Err(format!(
                "one of its parameters is unknown; write any of {known}"
            )),
        }
    }
}

/// A part of a whole, from 0 to 1.
pub(crate) struct Share(pub(crate) f64);

impl Scalar for Share {
    fn parse(text: &str) -> Result<Self, String> {
        scalars::share(text).map(Self)
    }
}

/// A number of bytes, above zero.
pub(crate) struct Size(pub(crate) usize);

impl Scalar for Size {
    fn parse(text: &str) -> Result<Self, String> {
        const LARGEST: u64 = 1 << 40;
        let size = text.replace('_', "").parse::<bytesize::ByteSize>().ok();
        let bytes = size.map(|size| size.as_u64());
        let bytes = bytes.filter(|bytes| (1..=LARGEST).contains(bytes));
        let bytes = bytes.and_then(|bytes| bytes.try_into().ok());
        let remedy = "write a size from 1 byte to 1TiB, such as 65536, 64KiB or 128MiB";
        bytes.map(Self).ok_or(remedy.into())
    }
}

impl Scalar for IpAddr {
    fn parse(text: &str) -> Result<Self, String> {
        if text == "localhost" {
            return Ok(Ipv4Addr::LOCALHOST.into());
        }
        let remedy = "write an IP address without a port, such as 0.0.0.0, 127.0.0.1 or ::";
        let bare = text.trim_start_matches('[').trim_end_matches(']');
        bare.parse().map_err(|_| remedy.to_owned())
    }
}

/// An IP address or a DNS name.
pub(crate) struct Host(pub(crate) String);

impl Scalar for Host {
    fn parse(text: &str) -> Result<Self, String> {
        let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
        if text.chars().all(plain) && text.contains(|c: char| c.is_ascii_alphabetic()) {
            return Ok(Self(text.to_owned()));
        }
        let remedy = "write an IP address or a DNS name, without a scheme or a port";
        let ip = IpAddr::parse(text).map_err(|_| remedy)?;
        Ok(Self(ip.to_string()))
    }
}

/// A host that other machines are told to dial.
pub(crate) struct PublicHost(pub(crate) String);

impl Scalar for PublicHost {
    fn parse(text: &str) -> Result<Self, String> {
        let Host(host) = Host::parse(text)?;
        match host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified()) {
            true => Err("write an address that others can dial; this one is for bind".to_owned()),
            false => Ok(Self(host)),
        }
    }
}

/// `HOST` or `HOST:PORT`.
pub(crate) struct Domain(pub(crate) String);

impl Scalar for Domain {
    fn parse(text: &str) -> Result<Self, String> {
        let (host, port) = text.split_once(':').unwrap_or((text, "443"));
        let is_valid = PublicHost::parse(host).is_ok() && port.parse::<NonZeroU16>().is_ok();
        let remedy = "write HOST or HOST:PORT, without a scheme or a path";
        is_valid.then(|| Self(text.to_owned())).ok_or(remedy.into())
    }
}

/// The path of a Unix socket.
pub(crate) struct SocketPath(pub(crate) PathBuf);

impl Scalar for SocketPath {
    fn parse(text: &str) -> Result<Self, String> {
        let path = crate::files::expand_tilde(text);
        let fits = std::os::unix::net::SocketAddr::from_pathname(&path).is_ok();
        (fits.then_some(Self(path))).ok_or("write a path of at most 107 bytes".into())
    }
}

impl Scalar for Accounts {
    fn parse(text: &str) -> Result<Self, String> {
        Self::named(text).ok_or("write the name or the uid of an account here, or any".into())
    }
}

pub(crate) struct ServiceName(pub(crate) String);

impl Scalar for ServiceName {
    fn parse(text: &str) -> Result<Self, String> {
        let remedy = "write up to 80 letters, digits, `.`, `_` or `-`, such as llm";
        let name = is_service_name(text).then(|| Self(text.to_owned()));
        name.ok_or(remedy.into())
    }
}

/// Text that is never shown.
pub(crate) struct Secret(pub(crate) String);

impl Scalar for Secret {
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

/// A secret that travels in an `Authorization` header.
pub(crate) struct Token(pub(crate) String);

impl Scalar for Token {
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let fits = text.bytes().all(|byte| byte.is_ascii_graphic());
        let remedy = "write only the token itself: ASCII, without spaces";
        fits.then(|| Self(text.to_owned())).ok_or(remedy.into())
    }
}

/// An Ed25519 key or a SHA-256 digest, in hex.
#[derive(Clone)]
pub(crate) struct Hex32(pub(crate) [u8; 32]);

impl FromStr for Hex32 {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = data_encoding::HEXLOWER_PERMISSIVE.decode(text.trim().as_bytes());
        let bytes = bytes.ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("write 64 hex digits".into())
    }
}

impl Scalar for Hex32 {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

/// A wallet's public key, in base58.
pub(crate) struct Account(pub(crate) [u8; 32]);

impl Scalar for Account {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }
}

impl FromStr for Account {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut bytes = [0; 32];
        match bs58::decode(text).onto(&mut bytes) {
            Ok(32) => Ok(Self(bytes)),
            _ => Err("write a wallet's public key, as `otela wallet list` prints it".into()),
        }
    }
}

/// A program and its arguments.
pub(crate) struct CommandLine {
    pub(crate) program: String,
    pub(crate) arguments: Vec<String>,
}

impl Scalar for CommandLine {
    // Engines take their API keys as arguments.
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let words = shell_words::split(text).map_err(|_| "close the quote that is left open")?;
        let mut words = words.into_iter();
        Ok(Self {
            program: words.next().ok_or("name the program to run")?,
            arguments: words.collect(),
        })
    }
}
