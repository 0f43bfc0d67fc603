-- Public functions that gain optional arguments. An overload would make every old call ambiguous, so each is replaced by an
-- empty function with the same grants, which sql/ fills in. Users' views may call a read function, so that is renamed, not dropped.
DO $$
DECLARE
    changed record;
    new regprocedure;
    given record;
BEGIN
    FOR changed IN
        SELECT p.oid, p.proname, p.proacl, p.proowner, p.proargtypes[0] AS first_type, p.provolatile = 's' AS reads, added FROM (VALUES
            ('neighbors', 'features text[] DEFAULT NULL, radius float8 DEFAULT NULL'),
            ('neighbors_of', 'features text[] DEFAULT NULL, radius float8 DEFAULT NULL'),
            ('votes', 'features text[] DEFAULT NULL'),
            ('predict', 'features text[] DEFAULT NULL'),
            ('predict_value', 'features text[] DEFAULT NULL'),
            ('create', 'partition_by text DEFAULT NULL, "time" anycompatible DEFAULT NULL::unknown, '
                       'ordinal jsonb DEFAULT NULL, cyclic jsonb DEFAULT NULL, location text[] DEFAULT NULL, '
                       'text text[] DEFAULT NULL, text_model text DEFAULT NULL'),
            ('configure', '"time" anycompatible DEFAULT NULL::unknown'),
            ('tune', 'filter jsonb DEFAULT NULL, gap text DEFAULT NULL')
        ) AS gains (name, added) JOIN pg_proc p ON p.proname = name AND p.pronamespace = 'knn'::regnamespace
    LOOP
        EXECUTE format('CREATE FUNCTION knn.%I(%s, %s) RETURNS %s LANGUAGE plpgsql AS ''BEGIN END''', changed.proname,
                       pg_get_function_arguments(changed.oid), changed.added, pg_get_function_result(changed.oid));
        EXECUTE format(CASE WHEN changed.reads THEN 'COMMENT ON FUNCTION %1$s IS NULL; ALTER FUNCTION %1$s RENAME TO %2$I' ELSE 'DROP FUNCTION %s' END,
                       changed.oid::regprocedure, '_' || changed.proname || '_0001');
        SELECT oid INTO new FROM pg_proc  -- overloads differ in their first argument
        WHERE (proname, pronamespace, proargtypes[0]) = (changed.proname, 'knn'::regnamespace, changed.first_type);
        -- Default privileges may have given the new function grants that the old one lacked.
        FOR given IN
            WITH was AS (SELECT grantee, is_grantable FROM aclexplode(coalesce(changed.proacl, acldefault('f', changed.proowner)))),
                 now AS (SELECT grantee, is_grantable FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
                         WHERE oid = new)
            SELECT is_kept, is_grantable, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
            FROM (SELECT false AS is_kept, * FROM (TABLE now EXCEPT TABLE was) lost
                  UNION ALL SELECT true, * FROM (TABLE was EXCEPT TABLE now) kept) differences
            ORDER BY is_kept
        LOOP
            EXECUTE format(CASE WHEN NOT given.is_kept THEN 'REVOKE EXECUTE ON FUNCTION %s FROM %s'
                                WHEN given.is_grantable THEN 'GRANT EXECUTE ON FUNCTION %s TO %s WITH GRANT OPTION'
                                ELSE 'GRANT EXECUTE ON FUNCTION %s TO %s' END, new, given.role);
        END LOOP;
    END LOOP;
END $$;
