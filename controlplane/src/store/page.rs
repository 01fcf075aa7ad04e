//! One page of a list. A cursor is the ID of the last entry, so changes in between skip and repeat nothing.

use super::db::{Conn, args};
use super::error::Result;
use super::records::{self, Record};

pub(crate) struct Page {
    /// Empty for the first page.
    pub(crate) after: String,
    /// Not zero.
    pub(crate) limit: usize,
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

    pub(super) async fn of_live(
        &self,
        conn: &mut Conn<'_>,
        kind: &str,
    ) -> Result<(Vec<Record>, Option<String>)> {
        let condition = "kind = $1 AND id > $2 AND live = 1 ORDER BY id LIMIT $3";
        let read =
            records::select(conn, condition, args![kind, &self.after, self.one_more()]).await?;
        Ok(self.cut(read, |it| it.id.clone()))
    }
}
