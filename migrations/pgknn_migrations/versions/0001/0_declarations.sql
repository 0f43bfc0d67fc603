-- What the policies and triggers of this revision refer to. Their definitions are in sql/, which is applied later.

CREATE FUNCTION knn._table_name(dataset text) RETURNS text RETURN NULL;
CREATE FUNCTION knn._owner_of(relation oid) RETURNS regrole RETURN NULL::regrole;
CREATE FUNCTION knn._settle_on_commit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN END';
CREATE FUNCTION knn._add_first_part() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN END';
CREATE FUNCTION knn._clear_abandoned_index() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN END';
CREATE VIEW knn._job_datasets (uuid, name, relation, owner, secured) AS
SELECT NULL::uuid, NULL::text, NULL::oid, NULL::oid, NULL::boolean;
