//! Which admin token a head is shown, and over which connections.

use std::path::PathBuf;

use otela_common::Accounts;
use otela_controlplane::fetch;
use reqwest::Method;

use super::{HeadUrl, Reply, TIMEOUT};
use crate::error::{Error, Result};
use crate::secrets::{ADMIN_TOKEN, Secrets, read_line};

/// Where a head's admin token is: in a file that the operator named, or else among their secrets.
#[derive(Clone, Debug)]
pub(crate) struct Token {
    pub(crate) file: Option<PathBuf>,
    pub(crate) own: Secrets,
}

impl HeadUrl {
    /// A token that the operator named goes with the request. Their own goes only to a head that
    /// demands one, and not across a network in clear.
    pub(super) fn call_as_admin(
        &self,
        method: Method,
        path: &str,
        body: Option<&str>,
        token: &Token,
    ) -> Result<Reply> {
        let (is_plain, local) = (self.0.starts_with("http:"), self.local_addresses());
        let is_local = !local.is_empty();
        let call = |token: Option<&str>| {
            // Any account may have taken a port of this machine.
            let client = match is_plain && is_local {
                true => fetch::plain(Accounts::Usual),
                false => fetch::for_operator(),
            };
            let client = self.route(client, &local).timeout(TIMEOUT);
            self.call(client, method.clone(), path, body, token)
        };
        let refused = |cause: String| Error::Usage(format!("{self}: {cause}"));
        let (text, place) = match &token.file {
            Some(file) => (read_line(file, ADMIN_TOKEN)?, file.display().to_string()),
            None => {
                let reply = call(None)?;
                if reply.status != 401 {
                    return Ok(reply);
                }
                if is_plain && !is_local {
                    return Err(refused(
                        "it needs its admin token, which would cross the network in clear; use \
                         https:// or an ssh tunnel, or name the token's file as admin_token_file"
                            .into(),
                    ));
                }
                let file = token.own.path(ADMIN_TOKEN.file);
                let Some(text) = token.own.line(ADMIN_TOKEN)? else {
                    return Err(refused(format!(
                        "it needs its admin token; copy admin-token from the head's config folder \
                         to {}, or name its file as admin_token_file or --admin-token-file",
                        file.display()
                    )));
                };
                (text, token.own.place(ADMIN_TOKEN))
            }
        };
        let reply = call(Some(&text))?;
        if reply.status == 401 {
            return Err(refused(format!(
                "it refuses the admin token; {place} must hold the head's own, from admin-token in \
                 its config folder or its security.admin_token"
            )));
        }
        Ok(reply)
    }
}
