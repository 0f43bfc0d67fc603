-- Tables and functions that one job has to itself. They belong to the role that queued it, and go when it ends in any way.

-- The qualified name of one. It follows from the job's id alone, so that no job can claim another's.
CREATE OR REPLACE FUNCTION knn._job_object(job bigint, purpose text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 'knn_data._knn_job_' || job::text || '_' || purpose;

-- Takes back what default privileges gave to other roles. `kind` is TABLE or FUNCTION.
CREATE OR REPLACE FUNCTION knn._revoke_defaults(kind text, object text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('REVOKE ALL ON %s %s FROM %s', kind, object, concat_ws(', ', 'PUBLIC', (
        SELECT string_agg(DISTINCT grantee::regrole::text, ', ') FROM pg_default_acl, aclexplode(defaclacl)
        WHERE pg_get_userbyid(defaclrole) = current_user AND grantee NOT IN (0, defaclrole))));
END $$;

-- The owner of a schema may drop anything in it, and dropping runs none of the object's code.
CREATE OR REPLACE FUNCTION knn._drop_job_objects() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    first name := split_part(knn._job_object(OLD.id, ''), '.', 2);
    last name := first || 'zz';
    object text;
BEGIN
    FOR object IN
        SELECT 'FUNCTION IF EXISTS ' || oid::regprocedure FROM pg_proc
        WHERE proname BETWEEN first AND last AND pronamespace = 'knn_data'::regnamespace AND prokind = 'f'
        UNION ALL
        SELECT 'TABLE IF EXISTS ' || oid::regclass FROM pg_class
        WHERE relname BETWEEN first AND last AND relnamespace = 'knn_data'::regnamespace AND relkind = 'r'
    LOOP
        EXECUTE format('DROP %s CASCADE', object);
    END LOOP;
    RETURN NULL;
END $$;
REVOKE EXECUTE ON FUNCTION knn._drop_job_objects FROM PUBLIC;

-- Keeps a job from being cancelled, or its part from passing to another process, until the transaction ends.
CREATE OR REPLACE FUNCTION knn._hold_lease(job bigint, part int, lease uuid) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT knn._check_lease($1, $2, $3);
    SELECT FROM knn._jobs WHERE id = $1 FOR NO KEY UPDATE;
    SELECT FROM knn._parts p WHERE (p.job, p.number) = ($1, $2) FOR NO KEY UPDATE;
    SELECT knn._check_lease($1, $2, $3);
$$;
