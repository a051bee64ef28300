//! `logmill user`. A password comes from a file, a prompt or stdin, and never from the command line.

use std::io::{BufRead, IsTerminal, Read};
use std::path::PathBuf;

use clap::{ArgAction, ArgGroup, Args, Subcommand};
use indicatif::HumanBytes;
use logmill_client::{NewUser, UserChanges, UserDescription};
use serde_json::{Value, json};

use super::acl;
use crate::connection::{Connection, read_secret};
use crate::error::{Context, Failure, Result};
use crate::output::{Table, or_dash, print, tell};
use crate::settings::parse_size;

/// More than any password, so that a longer line is refused and not cut.
const MAX_LINE_BYTES: u64 = 4096;

#[derive(Subcommand, Debug)]
pub(crate) enum User {
    /// Add a user, who has no rights yet. The first must be an administrator, and turns logins on
    Create {
        /// The name to log in with
        name: String,
        /// Give the user every right
        #[arg(long)]
        admin: bool,
        #[command(flatten)]
        password: NewPassword,
    },
    /// List users
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a user's role, quotas and rights
    Describe {
        /// The user [default: yourself]
        name: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Give a user a new password, which ends their logins
    Password {
        /// The user
        name: String,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Change a user's role or quotas
    #[command(group = ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        /// The user
        name: String,
        /// Whether the user is an administrator
        #[arg(long, value_name = "BOOL", action = ArgAction::Set, group = "change")]
        admin: Option<bool>,
        /// How many bytes a second each node takes from the user, such as 10MiB, or "none"
        #[arg(long, value_name = "SIZE", value_parser = parse_quota, group = "change")]
        produce_quota: Option<u64>,
        /// How many bytes a second each node serves to the user, or "none"
        #[arg(long, value_name = "SIZE", value_parser = parse_quota, group = "change")]
        fetch_quota: Option<u64>,
    },
    /// Remove a user, which ends their logins and stops their jobs
    Delete {
        /// The user
        name: String,
    },
}

#[derive(Args, Debug)]
pub(crate) struct NewPassword {
    /// A file with the user's password [default: ask for it, or read a line from stdin]
    #[arg(long, value_name = "FILE")]
    new_password_file: Option<PathBuf>,
}

impl User {
    pub async fn run(self, connection: &Connection) -> Result {
        let admin = connection.client()?.admin();
        match self {
            Self::Create { name, admin: is_admin, password } => {
                let user = NewUser::new(&name, password.read(&name).await?);
                admin.create_user(if is_admin { user.admin() } else { user }).await?;
                match is_admin {
                    true => {
                        print(format_args!("Created the administrator {name}. Log in with --user {name}."))
                    }
                    false => print(format_args!(
                        "Created user {name}. Grant rights with `logmill acl add {name}`."
                    )),
                }
            }
            Self::List { json } => list(&admin.list_users().await?, json),
            Self::Describe { name, json } => {
                describe(&admin.describe_user(&name.unwrap_or_default()).await?, json)
            }
            Self::Password { name, password } => {
                admin.alter_user(&name, UserChanges::new().password(password.read(&name).await?)).await?;
                print(format_args!("Changed the password of user {name}."))
            }
            Self::Alter { name, admin: is_admin, produce_quota, fetch_quota } => {
                let changes = is_admin.into_iter().fold(UserChanges::new(), UserChanges::admin);
                let changes = produce_quota.into_iter().fold(changes, UserChanges::produce_quota);
                let changes = fetch_quota.into_iter().fold(changes, UserChanges::fetch_quota);
                describe(&admin.alter_user(&name, changes).await?, false)
            }
            Self::Delete { name } => {
                admin.delete_user(&name).await?;
                print(format_args!("Deleted user {name}."))
            }
        }
    }
}

impl NewPassword {
    async fn read(self, user: &str) -> Result<String> {
        let user = user.to_owned();
        let read = move || match self.new_password_file {
            Some(path) => read_secret(&path),
            None if std::io::stdin().is_terminal() => ask(&user),
            None => {
                let mut line = String::new();
                std::io::stdin()
                    .lock()
                    .take(MAX_LINE_BYTES)
                    .read_line(&mut line)
                    .context("cannot read stdin")?;
                match line.trim_end_matches(['\r', '\n']) {
                    "" => {
                        Err(Failure::usage("stdin has no password; pipe one in, or give --new-password-file"))
                    }
                    password => Ok(password.to_owned()),
                }
            }
        };
        tokio::task::spawn_blocking(read).await.context("cannot read the password")?
    }
}

fn ask(user: &str) -> Result<String> {
    let terminal = console::Term::stderr();
    if !terminal.is_term() {
        return Err(Failure::usage(
            "there is no terminal to ask for the password on; give --new-password-file",
        ));
    }
    let prompt = |text: String| {
        terminal
            .write_str(&text)
            .and_then(|()| terminal.read_secure_line())
            .context("cannot read the password")
    };
    let password = prompt(format!("New password for {}: ", crate::output::escape(user)))?;
    if prompt("Once more: ".to_owned())? != password {
        return Err(Failure::new("the two passwords differ; try again"));
    }
    Ok(password)
}

fn parse_quota(text: &str) -> std::result::Result<u64, &'static str> {
    match text {
        "none" => Ok(0),
        size => match parse_size(size.strip_suffix("/s").unwrap_or(size))? {
            0 => Err("to lift the limit write \"none\", and to stop all traffic take the user's rights away"),
            bytes => Ok(bytes),
        },
    }
}

fn role(user: &UserDescription) -> &'static str {
    if user.admin { "administrator" } else { "user" }
}

fn quotas(user: &UserDescription) -> [Option<u64>; 2] {
    [user.produce_bytes_per_second, user.fetch_bytes_per_second].map(|rate| (rate > 0).then_some(rate))
}

fn shown_quotas(user: &UserDescription) -> [String; 2] {
    quotas(user).map(|rate| or_dash(rate.map(|rate| format!("{}/s", HumanBytes(rate)))))
}

fn to_json(user: &UserDescription) -> Value {
    let [produce, fetch] = quotas(user);
    json!({
        "name": user.name,
        "admin": user.admin,
        "produce_bytes_per_second": produce,
        "fetch_bytes_per_second": fetch,
        "acls": acl::to_json(std::slice::from_ref(user)),
    })
}

fn list(users: &[UserDescription], json: bool) -> Result {
    if json {
        return print(users.iter().map(to_json).collect::<Value>());
    }
    if users.is_empty() {
        tell(
            "This cluster has no users, so it needs no login. `logmill user create NAME --admin` changes that.",
        );
    }
    let mut table = Table::new(&["USER", "ROLE", "RIGHTS", "PRODUCE QUOTA", "FETCH QUOTA"]);
    for user in users {
        let rights = if user.admin { "all".to_owned() } else { user.acls.len().to_string() };
        let [produce, fetch] = shown_quotas(user);
        table.row(&[&user.name, &role(user), &rights, &produce, &fetch]);
    }
    print(table)
}

fn describe(user: &UserDescription, json: bool) -> Result {
    if json {
        return print(to_json(user));
    }
    let (mut facts, [produce, fetch]) = (Table::of_facts(), shown_quotas(user));
    facts.row(&[&"User", &user.name]);
    facts.row(&[&"Role", &role(user)]);
    facts.row(&[&"Produce quota", &produce]);
    facts.row(&[&"Fetch quota", &fetch]);
    match user.acls.is_empty() {
        true => print(facts),
        false => print(format_args!("{facts}\n\n{}", acl::table(std::slice::from_ref(user)))),
    }
}
