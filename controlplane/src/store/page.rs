//! One page of a list. A cursor names the last entry, so changes in between skip and repeat nothing.

use super::db::{Conn, args};
use super::error::{Result, StoreError};
use super::records::{self, Record};

pub(crate) struct Page {
    /// Empty for the first page.
    pub(crate) after: String,
    /// Not zero.
    pub(crate) limit: usize,
    /// Only the entries that mention this. Records then come by name, and otherwise by ID.
    pub(crate) search: Option<String>,
}

impl Page {
    /// So many are read, to learn whether a page follows.
    pub(super) fn one_more(&self) -> i64 {
        self.limit as i64 + 1
    }

    /// This page's entries, and the next one's cursor.
    pub(super) fn cut<T>(
        &self,
        mut read: Vec<T>,
        cursor: fn(&T) -> String,
    ) -> (Vec<T>, Option<String>) {
        let has_more = read.len() > self.limit;
        read.truncate(self.limit);
        let next = read.last().filter(|_| has_more).map(cursor);
        (read, next)
    }

    /// The search as a pattern for `LIKE … ESCAPE '!'`, with `%` in front if it may stand anywhere.
    pub(super) fn pattern(&self, front: &str) -> String {
        let search = self.search.as_deref().unwrap_or_default().trim();
        let literal = search
            .replace('!', "!!")
            .replace('%', "!%")
            .replace('_', "!_");
        format!("{front}{literal}%")
    }

    pub(super) async fn of_live(
        &self,
        conn: &mut Conn<'_>,
        kind: &str,
    ) -> Result<(Vec<Record>, Option<String>)> {
        self.of_records(conn, kind, "", Some(true)).await
    }

    /// An empty `team` stands for any.
    pub(super) async fn of_records(
        &self,
        conn: &mut Conn<'_>,
        kind: &str,
        team: &str,
        is_live: Option<bool>,
    ) -> Result<(Vec<Record>, Option<String>)> {
        let live = is_live.map_or(String::new(), |it| format!("AND live = {}", u8::from(it)));
        let filter = format!("kind = $1 AND ($2 = '' OR team_id = $2) {live}");
        if self.search.is_none() {
            let condition = format!("{filter} AND id > $3 ORDER BY id LIMIT $4");
            let args = args![kind, team, &self.after, self.one_more()];
            let read = records::select(conn, &condition, args).await?;
            return Ok(self.cut(read, |it| it.id.clone()));
        }
        let (name, id): (String, String) = match self.after.as_str() {
            "" => Default::default(),
            cursor => serde_json::from_str(cursor).map_err(|_| invalid_cursor())?,
        };
        let condition = format!(
            "{filter} AND (name, id) > ($3, $4) \
             AND (LOWER(name) LIKE LOWER($5) ESCAPE '!' OR id LIKE $6 ESCAPE '!') \
             ORDER BY name, id LIMIT $7"
        );
        let (in_name, id_start) = (self.pattern("%"), self.pattern(""));
        let args = args![kind, team, &name, &id, &in_name, &id_start, self.one_more()];
        let read = records::select(conn, &condition, args).await?;
        Ok(self.cut(read, |it| serde_json::json!([it.name, it.id]).to_string()))
    }
}

pub(super) fn invalid_cursor() -> StoreError {
    StoreError::Invalid("after", "give the `next` of the page before".to_owned())
}
