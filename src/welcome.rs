//! What a node tells its operator at start-up: how workers join it, and how clients get a key.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use otela_controlplane::Role;
use shell_words::quote;
use tracing::info;

use crate::home::Home;
use crate::node::{Node, Secrets};
use crate::security::mesh_secret;
use crate::settings::Loaded;

pub(crate) struct Welcome {
    is_alone: bool,
    /// Workers join a head or a relay, and not a worker that has joined one itself.
    takes_workers: bool,
    /// The mesh secret, if this node may print it.
    shown_secret: Option<String>,
    /// Where a reader of the log finds it, unless the mesh is open.
    secret_place: Option<String>,
    key_command: Option<String>,
}

impl Welcome {
    pub(crate) fn new(loaded: &Loaded, home: &Home, secrets: &Secrets) -> Self {
        let settings = &loaded.settings;
        let secret = secrets.security.mesh_secrets.first();
        let leads = loaded.leads_a_mesh();
        // Whatever is not a terminal may be kept, and read by others.
        let shows = leads && io::stderr().is_terminal() && !settings.production_logging;
        let place = || match mesh_secret::file(settings, home) {
            Some(path) => path.display().to_string(),
            None => "this node's mesh.secret".to_owned(),
        };
        let keys = secrets.clients.keys.as_ref();
        let keys = keys.filter(|_| leads && !secrets.clients.auth.serves_anonymous());
        Self {
            is_alone: settings.is_alone(),
            takes_workers: leads || settings.role == Role::Relay,
            shown_secret: secret.filter(|_| shows).cloned(),
            secret_place: secret.map(|_| place()),
            key_command: keys.map(|keys| key_command(&keys.path)),
        }
    }

    pub(crate) fn say(self, node: &Node) {
        let join = format!(
            "otela start --bootstrap.addr {} --service.name llm --service.port 8000",
            node.join_addr()
        );
        match (self.is_alone, &self.shown_secret) {
            (true, _) => info!(
                "This node serves only its own machine, at http://{}/v1. For other machines to \
                 join or call it, give it --public-addr",
                node.http_addr()
            ),
            _ if !self.takes_workers => info!("Mesh address: {}", node.join_addr()),
            (false, Some(secret)) => {
                let mut text = format!(
                    "\nWorkers join with:\n  OF_MESH_SECRET={} {join}\n",
                    quote(secret)
                );
                if let Some(command) = &self.key_command {
                    text += &format!("Make a client's key with:\n  {command}\n");
                }
                let _ = writeln!(io::stderr(), "{text}");
                return;
            }
            (false, None) => {
                info!("Workers join with: {join}");
                if let Some(place) = &self.secret_place {
                    info!(
                        "They need the secret in {place}, as OF_MESH_SECRET or as the file \
                         mesh-secret in their config folder"
                    );
                }
            }
        }
        if let Some(command) = &self.key_command {
            info!("Make a client's key with: {command}");
        }
    }
}

fn key_command(file: &Path) -> String {
    let command = "otela keys create --name NAME";
    if Home::default()
        .api_keys_file()
        .is_ok_and(|usual| usual == file)
    {
        return command.to_owned();
    }
    let file = std::path::absolute(file).unwrap_or(file.to_owned());
    format!("{command} --file {}", quote(&file.to_string_lossy()))
}
