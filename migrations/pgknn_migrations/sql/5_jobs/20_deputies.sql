-- Postgres runs some code that is attached to a table (casts, and functions in its indexes, constraints and
-- statistics) as whoever reads the table, and that code can undo SET ROLE. So a worker with more rights than a
-- dataset's owner reaches the dataset only by logging in as a deputy: a role that is a member of the owner and
-- nothing else, and that lasts for one lease.

-- Whether `worker` has, or can take, any attribute, grant or object that `owner` cannot.
CREATE OR REPLACE FUNCTION knn._has_more_rights(worker name, owner oid) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    first_user_oid CONSTANT oid := 16384;  -- below it are roles such as pg_read_all_data
BEGIN
    IF pg_has_role(owner, worker, 'USAGE') THEN
        RETURN false;
    END IF;
    RETURN EXISTS (
        SELECT FROM pg_roles r
        WHERE pg_has_role(worker, r.oid, 'MEMBER') AND NOT pg_has_role(owner, r.oid, 'USAGE') AND (
            r.oid < first_user_oid OR rolsuper OR rolcreaterole OR rolcreatedb OR rolreplication OR rolbypassrls
            OR pg_has_role(worker, r.oid, 'MEMBER WITH ADMIN OPTION')
            OR EXISTS (SELECT FROM pg_shdepend WHERE refclassid = 'pg_authid'::regclass AND refobjid = r.oid)
        )
    );
END $$;

-- Whether `worker` may run the jobs of `owner`: it has no more rights than the owner, or can create a deputy.
CREATE OR REPLACE FUNCTION knn._may_serve(worker name, owner oid) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_roles r WHERE rolname = worker AND pg_has_role(r.oid, owner, 'USAGE') AND (
            rolsuper OR rolcreaterole AND pg_has_role(r.oid, owner, 'MEMBER WITH ADMIN OPTION')
            OR NOT knn._has_more_rights(worker, owner)
        )
    );
END $$;

-- Roles belong to the whole server, so the name says which database's lease it is for.
CREATE OR REPLACE FUNCTION knn._deputy_prefix() RETURNS text LANGUAGE sql STABLE
RETURN 'pgknn_deputy_' || (SELECT oid FROM pg_database WHERE datname = current_database())::text || '_';

CREATE OR REPLACE FUNCTION knn._deputy_name(lease uuid) RETURNS name LANGUAGE sql STABLE
RETURN knn._deputy_prefix() || left(encode(sha256(uuid_send(lease)), 'hex'), 16);

CREATE OR REPLACE VIEW knn._idle_deputies AS
SELECT r.rolname FROM pg_roles r
WHERE starts_with(r.rolname, (SELECT knn._deputy_prefix())) AND r.rolcanlogin
    AND NOT EXISTS (SELECT FROM knn._parts p WHERE p.status = 'running' AND knn._deputy_name(p.lease) = r.rolname);
GRANT SELECT ON knn._idle_deputies TO PUBLIC;

-- Every worker does this every second, so a killed one leaves no role behind.
CREATE OR REPLACE FUNCTION knn._drop_idle_deputies() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '20ms' AS $$
DECLARE
    deputy name;
BEGIN
    FOR deputy IN
        SELECT rolname FROM knn._idle_deputies
        WHERE (SELECT rolsuper OR rolcreaterole FROM pg_roles WHERE rolname = current_user)
    LOOP
        BEGIN
            EXECUTE format('ALTER ROLE %I NOLOGIN', deputy);
            BEGIN
                EXECUTE format('DROP ROLE %I', deputy);
            EXCEPTION WHEN dependent_objects_still_exist THEN
                RAISE WARNING 'Role % cannot be dropped, as its dataset''s owner gave it something.', deputy;
            END;
        EXCEPTION WHEN insufficient_privilege OR undefined_object OR lock_not_available OR internal_error THEN
            NULL;  -- it is another role's to drop, or another worker is dropping it
        END;
    END LOOP;
END $$;
