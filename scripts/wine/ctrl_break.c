/* Lets hermes-procid.exe and Python send Ctrl+Break, for which Wine 8 calls no handler. Windows
 * starts a thread at CtrlRoutine in each target, and so does this.
 *
 * Wine does not say which group a process is in, so a group is taken to be its leader and the
 * leader's descendants. */
#include <windows.h>

#include <winternl.h>

static PROCESS_BASIC_INFORMATION facts_of(DWORD pid)
{
    PROCESS_BASIC_INFORMATION facts = {0};
    HANDLE process = OpenProcess(PROCESS_QUERY_INFORMATION, FALSE, pid);
    NtQueryInformationProcess(process, ProcessBasicInformation, &facts, sizeof facts, NULL);
    CloseHandle(process);
    return facts;
}

/* In Wine, the flag that makes a process ignore Ctrl+C makes it ignore Ctrl+Break too. */
static void clear_console_flags(HANDLE process, PEB *peb)
{
    const SIZE_T console_flags = 0x18;
    BYTE *parameters = NULL;
    ReadProcessMemory(process, &peb->ProcessParameters, &parameters, sizeof parameters, NULL);
    WriteProcessMemory(process, parameters + console_flags, &(ULONG){0}, sizeof(ULONG), NULL);
}

static BOOL is_in_group(DWORD pid, DWORD leader)
{
    /* Bounded, since reused PIDs can form a cycle. */
    for (int depth = 0; pid && pid != leader && depth < 16; depth++)
        pid = (DWORD)facts_of(pid).InheritedFromUniqueProcessId;
    return pid == leader;
}

static BOOL WINAPI send_event(DWORD event, DWORD group)
{
    if (event != CTRL_BREAK_EVENT)
        return GenerateConsoleCtrlEvent(event, group);
    void *routine = GetProcAddress(GetModuleHandleA("kernelbase"), "CtrlRoutine");
    DWORD pids[256], count = GetConsoleProcessList(pids, ARRAYSIZE(pids));
    for (DWORD i = 0; i < count && count <= ARRAYSIZE(pids); i++) {
        if (group && !is_in_group(pids[i], group))
            continue;
        HANDLE process = OpenProcess(PROCESS_ALL_ACCESS, FALSE, pids[i]);
        clear_console_flags(process, facts_of(pids[i]).PebBaseAddress);
        CloseHandle(CreateRemoteThread(process, NULL, 0, routine, ULongToPtr(event), 0, NULL));
        CloseHandle(process);
    }
    return count > 0;
}

/* Points a module's import of GenerateConsoleCtrlEvent, if it has one, at send_event. */
static void redirect(BYTE *module)
{
    void *real = GetProcAddress(GetModuleHandleA("kernel32"), "GenerateConsoleCtrlEvent");
    IMAGE_NT_HEADERS *headers = (void *)(module + ((IMAGE_DOS_HEADER *)module)->e_lfanew);
    IMAGE_DATA_DIRECTORY *tables = headers->OptionalHeader.DataDirectory;
    DWORD imports = tables[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress, protection;
    for (IMAGE_IMPORT_DESCRIPTOR *library = (void *)(module + imports); library->Name; library++) {
        for (void **slot = (void *)(module + library->FirstThunk); *slot; slot++) {
            if (*slot == real && VirtualProtect(slot, sizeof *slot, PAGE_READWRITE, &protection)) {
                *slot = send_event;
                VirtualProtect(slot, sizeof *slot, protection, &protection);
            }
        }
    }
}

BOOL WINAPI DllMain(HINSTANCE self, DWORD reason, void *reserved)
{
    HMODULE python = GetModuleHandleA("python311.dll");
    if (reason == DLL_PROCESS_ATTACH)
        redirect((BYTE *)(python ? python : GetModuleHandleA(NULL)));
    return TRUE;
}
