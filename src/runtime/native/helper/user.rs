//! Finds a container's user in its `/etc/passwd` and `/etc/group`, as `docker run --user` does.

use crate::error::{Error, Result};

#[derive(Debug, PartialEq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// `wanted` is `USER` or `USER:GROUP`, each a name or a number.
pub fn find(wanted: &str, passwd: &str, group: &str) -> Result<User> {
    let rows = |text| Vec::from_iter(str::lines(text).map(|line| Vec::from_iter(line.split(':'))));
    let (users, groups) = (rows(passwd), rows(group));
    let number = |row: &[&str], field: usize| row.get(field)?.parse::<u32>().ok();
    let id = |name: &str, rows: &[Vec<&str>], file: &str| {
        let named = || number(rows.iter().find(|row| row[0] == name)?, 2);
        let unknown = || Error::environment(format!("there is no {name} in /etc/{file}"));
        name.parse().ok().or_else(named).ok_or_else(unknown)
    };
    let (user_name, group_name) = wanted.split_once(':').unwrap_or((wanted, ""));
    let uid = id(user_name, &users, "passwd")?;
    if !group_name.is_empty() {
        let gid = id(group_name, &groups, "group")?;
        return Ok(User {
            uid,
            gid,
            groups: vec![gid],
        });
    }
    let own = users.iter().find(|row| number(row, 2) == Some(uid));
    let gid = own.and_then(|row| number(row, 3)).unwrap_or(0);
    let mut user = User {
        uid,
        gid,
        groups: vec![gid],
    };
    for row in &groups {
        let mut members = row.get(3).into_iter().flat_map(|list| list.split(','));
        if own.is_some_and(|own| members.any(|member| member == own[0])) {
            user.groups.extend(number(row, 2));
        }
    }
    Ok(user)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_has_its_own_groups_unless_one_is_named() {
        let found = |wanted| {
            let user = find(
                wanted,
                "root:x:0:0\n\napp:x:7:8::/:",
                "video:x:44:other,app\nbad",
            )?;
            Ok::<_, Error>((user.uid, user.gid, user.groups))
        };
        assert_eq!(found("app").unwrap(), (7, 8, vec![8, 44]));
        assert_eq!(found("7").unwrap(), (7, 8, vec![8, 44]));
        assert_eq!(found("app:video").unwrap(), (7, 44, vec![44]));
        assert_eq!(found("99").unwrap(), (99, 0, vec![0]));
        assert!(found("nobody").is_err() && found("app:bad").is_err());
    }
}
